"""Invented headlines, in which each label has its own keywords."""

import random

from slugline.tables.rows import Row

KEYWORDS = {
    "sports": ["足球", "比赛", "冠军", "球队", "教练", "进球", "联赛", "nba"],
    "finance": ["股票", "银行", "利率", "基金", "涨停", "央行", "债券", "qdii"],
    "科技": ["手机", "芯片", "软件", "网络", "电脑", "数据", "智能", "app"],
    "health": ["医院", "疫苗", "医生", "病毒", "药物", "手术", "感冒", "癌症"],
    "travel": ["旅游", "景区", "航班", "酒店", "游客", "签证", "海岛", "假期"],
}
FILLER_WORDS = ["今日", "最新", "消息", "宣布", "再次", "首个", "全国", "正式", "迎来", "重要"]
LABELS = sorted(KEYWORDS)


def make_headlines(count, seed=0, labels=LABELS, noise=0.0):
    """Return `count` seeded rows that cycle through `labels`, each with three keywords.

    With probability `noise`, a keyword comes from a random label instead of the row's own.
    """
    generator = random.Random(seed)
    rows = []
    for line in range(1, count + 1):
        label = labels[line % len(labels)]
        keyword_labels = [
            generator.choice(labels) if generator.random() < noise else label for _ in range(3)
        ]
        words = [generator.choice(KEYWORDS[keyword_label]) for keyword_label in keyword_labels]
        words += generator.choices(FILLER_WORDS, k=generator.randint(1, 5))
        generator.shuffle(words)
        text = "".join(f" {word} " if word.isascii() else word for word in words).strip()
        rows.append(Row(line, text, (label,)))
    return rows


def write_tsv(path, rows):
    """Write `rows` to `path` with the columns `text` and `label`, and return `path`."""
    lines = [f"{row.text}\t{'|'.join(row.labels)}\n" for row in rows]
    path.write_text("text\tlabel\n" + "".join(lines), encoding="utf-8")
    return path


def make_multi_label_headlines(count, seed=0):
    """Return rows of which every third joins two headlines, and has both their labels."""
    rows, others = make_headlines(count, seed), make_headlines(count + 1, seed + 100)[1:]
    return [
        row._replace(text=f"{row.text} {other.text}", labels=row.labels + other.labels)
        if row.line % 3 == 0
        else row
        for row, other in zip(rows, others, strict=True)
    ]


def make_articles(count, seed=0):
    """Return rows in which the body determines the label, and the title is only a number."""
    return [
        row._replace(text=f"第{row.line}号", body=row.text) for row in make_headlines(count, seed)
    ]


def replace_labels(rows, replacements):
    """Return `rows` with each label that is a key of `replacements` changed to its value."""
    return [row._replace(labels=(replacements.get(row.labels[0], row.labels[0]),)) for row in rows]
