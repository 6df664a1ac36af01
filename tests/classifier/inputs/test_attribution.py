"""Removal of links, handles, addresses and a publisher's name."""

import pytest

from slugline.classifier.inputs.normalization import prepare_texts
from slugline_schemas.manifest import TextPreparation

TITLES = ["Ferry service resumes after the storm", "渡轮恢复运营"]


def prepare_title(title, publisher=None):
    return prepare_texts([title], None, TextPreparation(), [publisher])[0]


@pytest.mark.parametrize("title", TITLES)
@pytest.mark.parametrize(
    "template",
    [
        "{} http://t.example/A6x9",
        "{}HTTPS://example.com/a?b=1&amp;c=(2)#d",
        "{} - https://zh.example.org/wiki/体育",
        "{} <https://example.com>",
        "{} (www.example.co.uk)",
        "{} pic.example.com/Ab3 ex.ly/9z…",
        "{} | example.com",
        "{} Read more: https://example.com/1",
        "{} 详情：http://example.cn/1",
        "https://example.com/1 {}",
        "{} news.desk+tips@mail.example.org",
        "{} via @sports_desk",
        "{} @体育频道",
        "{} @user@social.example",
        "RT @desk: {}",
        "@港城广播电视台新闻综合频道：{}",
    ],
)
def test_an_address_is_removed(template, title):
    assert prepare_title(template.format(title)) == title


def test_chinese_after_a_link_is_kept():
    assert prepare_title("渡轮http://t.example/A6x9恢复运营") == "渡轮恢复运营"


@pytest.mark.parametrize(
    "title",
    [
        "Shopfast.com raises its forecast",
        "Bidders circle Shopfast.com",
        "Owls @ Hawks: 3/4 of tickets sold",
        "@港城日报发布招生新规",
        "快看@港城日报发布今年秋季招生新规",
        "U.S./China talks resume at 9.30/10.00",
    ],
)
def test_text_that_resembles_an_address_is_kept(title):
    assert prepare_title(title) == title


def test_a_body_loses_its_addresses():
    body = "See https://example.com/a or write to desk@example.com today"
    assert prepare_texts(["T"], [body], TextPreparation(body=True)) == ["T See or write to today"]


@pytest.mark.parametrize("title", TITLES)
@pytest.mark.parametrize(
    ("template", "publisher"),
    [
        ("{} - The Harbour Post", "The Harbour Post"),
        ("{} — The Harbour Post", "Harbour Post"),
        ("{} | HARBOUR POST", "The Harbour Post"),
        ("{} (Harbour Post)", "Harbour Post"),
        ("{} - Harbour Post", "Harbour Post - World"),
        ("{} - World - Harbour Post", "Harbour Post - World"),
        ("{} - Harbour Post https://example.com/1", "Harbour Post"),
        ("{} - Ships &amp; Ports", "Ships & Ports"),
        ("{} - Ships &amp; Ports", "Ships &amp; Ports"),
        ("{} - İzmir Post", "İzmir Post"),
        ("Harbour Post: {}", "Harbour Post"),
        ("{}_手机海港网", "手机海港网"),
        ("{}_手机海港网", "海港网"),
        ("{}_体育频道_海港网", "海港网"),
        ("{}｜海港网", "海港网"),
        ("{} 海港网", "海港网"),
        ("{}（来源：海港网）", "海港网"),
        ("【海港网】{}", "海港网"),
    ],
)
def test_the_publishers_name_is_removed(template, publisher, title):
    assert prepare_title(template.format(title), publisher) == title


@pytest.mark.parametrize(
    "title",
    ["Harbour Post cuts jobs", "Mayor sues Harbour Post", "Harbour Post", "Storm - Valley Times"],
)
def test_a_name_that_is_not_the_publishers_credit_is_kept(title):
    assert prepare_title(title, "Harbour Post") == title
