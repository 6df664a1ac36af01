"""English and Chinese stop words, which word vectors and the topic model ignore."""

# General lists drop words that news needs, such as interest, bill, fire, US, WHO and IT.
_ENGLISH = """
a an the this that these those and or but nor so if than then as because while
of in on at to for from by with into onto about over after before between through
is are was were be been being am do does did has have had would could should shall might
i me my we our you your he him his she her its they them their s t
what which whom whose when where why how there here not no any some such very too also just
"""
_CHINESE = """
的 地 得 了 着 过 是 在 和 与 及 或 而 且 并 但 却 也 都 就 又 还 再 才 只 很 更 最 不 没 没有
把 被 让 给 对 向 从 到 于 以 为 因 由 将 会 能 要 可 可以 有 之 其 此 该 各 每 等 个 些 一个
我 你 他 她 它 我们 你们 他们 自己 这 那 这个 那个 这些 那些 这样 什么 怎么 如何 为什么 哪些
吗 呢 吧 啊 呀 因为 所以 但是 如果 虽然 而且 或者 以及 已 已经 还是 就是
"""

STOP_WORDS = frozenset((_ENGLISH + _CHINESE).split())
