"""Learning a vocabulary of whole words."""

from slugline.classifier.inputs.words import WordTokenizer
from slugline.progress import Progress
from slugline_trainer.methods.vocabulary import learn_vocabulary


def test_words_are_segmented_as_by_jieba_without_stop_words_or_unknown_ones(tmp_path):
    corpus = ["中央银行宣布利率不变", "球队的教练", "The cat sat, NBA"]
    learn_vocabulary(corpus, Progress()).save(tmp_path / "words")
    tokenizer = WordTokenizer.load(tmp_path / "words")
    sequences = tokenizer(["教练的利率，nba", "THE catalogue <Cat>", "中央银行银", "犬 の", ""])
    spellings = [[tokenizer.get_spelling(word) for word in sequence] for sequence in sequences]
    assert spellings == [["教练", "利率", "nba"], ["cat"], ["中央银行", "银"], [], []]


def test_words_that_news_needs_are_not_stop_words():
    texts = ["The US bill on interest"]
    tokenizer = learn_vocabulary(texts, Progress())
    assert list(map(tokenizer.get_spelling, tokenizer(texts)[0])) == ["us", "bill", "interest"]
