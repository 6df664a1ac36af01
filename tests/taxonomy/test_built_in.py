"""The built-in taxonomies."""

import re

from slugline.taxonomy.reader import load_taxonomy


def test_news_has_17_top_level_labels_with_english_and_chinese_descriptions():
    taxonomy = load_taxonomy("news")
    assert len(taxonomy.entries) == 17
    assert not taxonomy.has_hierarchy
    for entry in taxonomy.entries:
        assert re.fullmatch("[a-z]+", entry.label)  # so its topic has the same name
        assert re.fullmatch(r"[ -~]{40,}\. [\u3001-\uffff]{15,}", entry.description)
