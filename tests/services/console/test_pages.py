"""The console's pages in Chromium, against one console, worker, Kafka and Redis.

The tests share a deployment to save time, and each reviews or searches headlines of its own.
"""

import json
import re
from itertools import cycle
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from slugline.settings import ConsoleSettings
from slugline_schemas.corrections import CorrectionBatch, StoredCorrection
from tests.support.browser import open_browser
from tests.support.console import TOKENS, TOKENS_SETTING, call_api, run_console_in_thread
from tests.support.deployment import Deployment, wait_until
from tests.support.models import train_checkpoint
from tests.support.news import LABELS, make_headlines, replace_labels

MARKUP = '<img src="x" onerror="alert(1)">'
MARKUP_LABEL = "<b>travel</b>"
TIMEOUT_MS = 60_000

expect.set_options(timeout=TIMEOUT_MS)


def make_rows(count, seed=0):
    return replace_labels(make_headlines(count, seed), {"travel": MARKUP_LABEL})


@pytest.fixture(scope="module")
def site(stack, tmp_path_factory):
    directory = tmp_path_factory.mktemp("console")
    deployment = Deployment(stack, directory)
    try:
        console = deployment.start_service(
            "console", "--port", "0", console__tokens=TOKENS_SETTING, console__sample_fraction=0
        )
        worker = deployment.start_service("worker")
        versions = [
            deployment.publish_checkpoint(
                train_checkpoint(directory / f"model-{seed}", make_rows(600, seed), "ngram")
            )
            for seed in range(2)
        ]
        deployment.promote_checkpoint(directory / "model-0")
        worker.wait_until_ready()
        deployment.send_headlines(make_rows(60, seed=7))
        url = f"http://127.0.0.1:{console.port}"
        wait_until(lambda: len(call_api(url, "viewer-1", "GET", "results?count=99")) == 60)
        yield SimpleNamespace(deployment=deployment, url=url, versions=versions)
        assert console.terminate_and_wait() == 0
        assert "Traceback" not in console.log_path.read_text()
    finally:
        deployment.close()


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def open_page(site, browser):
    """Return a function that opens a page as a user. Any script or policy error fails the test."""
    pages, errors = [], []

    def record_message(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            errors.append(message.text)

    def open_as(name, fragment="live", **context_options):
        page = browser.new_page(**{"locale": "en-GB"} | context_options)
        pages.append(page)
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", errors.append)
        page.on("console", record_message)
        if name:
            page.add_init_script(f"sessionStorage.setItem('slugline.token', '{TOKENS[name]}')")
        page.goto(f"{site.url}/#{fragment}")
        return page

    yield open_as
    for page in pages:
        page.close()
    assert not errors


def send_title(site, title):
    site.deployment.send_raw_record(json.dumps({"title": title}))


def get_story_heading(page):
    return page.get_by_role("region", name="Story under review").get_by_role("heading")


def press_and_wait(page, key):
    """Press `key` on the review page, and return the title that it acted on."""
    heading = get_story_heading(page)
    title = heading.text_content()
    page.keyboard.press(key)
    expect(heading).not_to_have_text(title)
    return title


def wait_for_correction(site, title, *, retracted=False):
    """Return the labels in the correction of `title`, once it is in Kafka."""

    def find_labels():
        for value in site.deployment.read_values(site.deployment.corrections_topic):
            if (value["title"], value.get("retracted")) == (title, retracted):
                return value["label"]
        return None

    return wait_until(find_labels)


def test_a_viewer_signs_in_and_is_offered_no_changes(open_page):
    page = open_page(None, "models")
    page.get_by_label("Access token").fill("not-the-token")
    page.keyboard.press("Enter")
    expect(page.get_by_text("This token is not valid")).to_be_visible()
    page.get_by_label("Access token").fill(TOKENS["viewer-1"])
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Versions").get_by_role("row")).to_have_count(3)
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
    page.get_by_role("link", name="Review").click()
    expect(page.get_by_text("Your role cannot review")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Access token")).to_be_visible()


def test_results_arrive_are_filtered_and_stay_text(site, open_page):
    page = open_page("viewer-1")
    feed = page.get_by_role("region", name="Latest results")
    rows = feed.get_by_role("listitem")
    expect(rows).to_have_count(40)
    send_title(site, f"{MARKUP} 旅游景区酒店游客")
    send_title(site, "zzz qqq")
    expect(rows.filter(has_text=MARKUP)).to_contain_text(MARKUP_LABEL)
    expect(page.locator("main img, main b")).to_have_count(0)

    feed.get_by_label("Label").select_option("finance")
    expect(rows.locator(".chip").filter(has_not_text="finance")).to_have_count(0)
    assert rows.count() >= 12
    expect(rows.first.locator(".story-labels > span:has(bdi)")).to_have_count(3)
    feed.get_by_role("searchbox").fill("ZZZ")
    feed.get_by_label("Label").select_option("")
    feed.get_by_label("Only uncertain").check()
    expect(rows).to_have_text([re.compile("zzz qqq.*Uncertain")])
    feed.get_by_role("searchbox").fill("no such words")
    expect(feed).to_contain_text("No recent result matches")

    for name in ("Rate", "Lag"):
        expect(page.get_by_role("region", name=name, exact=True).locator("svg")).to_be_visible()
    expect(page.get_by_role("region", name="Drift")).to_contain_text("Not evaluated yet")
    expect(page.get_by_role("region", name="Label mix").get_by_role("listitem")).to_have_count(5)


def test_a_typed_headline_shows_its_label_and_the_words_that_decided_it(open_page):
    tester = open_page("viewer-1").get_by_role("region", name="Try a headline")
    title = "😀今日消息：央行宣布利率"  # the emoji is two UTF-16 units
    tester.get_by_role("textbox").fill(title)
    tester.get_by_role("button").click()
    expect(tester.locator(".chip")).to_have_text("finance")
    expect(tester.locator(".explained")).to_have_text(title)
    marked_words = tester.locator("mark").all_text_contents()
    assert re.search("央行|利率", "".join(marked_words))
    for word in marked_words:
        expect(tester.get_by_text("Decided by")).to_contain_text(word)


def test_two_reviewers_work_through_different_stories_by_keyboard(site, open_page):
    page, other_page = open_page("editor-1", "review"), open_page("editor-2", "review")
    heading, choices = get_story_heading(page), page.locator(".choice bdi")
    expect(heading).to_be_focused()
    seen_titles = []
    for key, choice_index in [("Enter", 0), ("2", 1)]:
        label = choices.nth(choice_index).text_content()
        seen_titles.append(press_and_wait(page, key))
        assert wait_for_correction(site, seen_titles[-1]) == [label]

    page.keyboard.press("u")
    expect(heading).to_have_text(seen_titles[-1])
    wait_for_correction(site, seen_titles[-1], retracted=True)
    results = site.deployment.read_values(site.deployment.output_topic)
    flags = [result.get("corrected") for result in results if result["title"] == seen_titles[-1]]
    assert flags == [None, True, False]

    press_and_wait(page, "s")
    page.keyboard.type("/heal")
    expect(page.get_by_role("option")).to_have_text(["health"])
    seen_titles.append(press_and_wait(page, "Enter"))
    assert wait_for_correction(site, seen_titles[-1]) == ["health"]
    assert get_story_heading(other_page).text_content() not in seen_titles
    decisions = page.get_by_role("region", name="Latest decisions").get_by_role("listitem")
    expect(decisions).to_have_count(2)


def test_a_result_on_the_live_page_is_corrected(site, open_page):
    title = "冠军球队教练 live"
    send_title(site, title)
    page = open_page("editor-1")
    rows = page.get_by_role("listitem").filter(has_text=title)
    rows.get_by_role("button", name="Review").click()
    expect(get_story_heading(page)).to_have_text(title)
    page.locator(".choice").nth(1).click()
    page.get_by_role("link", name="Live").click()
    expect(rows.first).to_contain_text("Corrected")
    send_title(site, f"UPDATE 1-{title}")
    expect(rows.filter(has_text="UPDATE 1").first).to_contain_text("Corrected")


def test_suspected_label_errors_are_uploaded_and_reviewed(site, open_page):
    page = open_page("editor-1", "review")
    page.get_by_role("button", name="Suspected label errors").click()
    expect(page.get_by_text("Nothing to review")).to_be_visible()
    upload = {"name": "errors.csv", "mimeType": "text/csv", "buffer": b"name,age\nAda,36\n"}
    page.locator("[type=file]").set_input_files(upload)
    expect(page.get_by_role("main").get_by_role("alert")).to_contain_text("find-label-errors")
    table = "text,label,suggested_label\n银行债券 row,sports,finance\n医院疫苗 row,sports,health\n"
    page.locator("[type=file]").set_input_files(upload | {"buffer": table.encode()})
    expect(page.locator(".choice").nth(1)).to_contain_text("financeSuggested")
    assert wait_for_correction(site, press_and_wait(page, "2")) == ["finance"]


def test_live_accuracy_is_shown_with_its_interval_and_alarm(site, open_page):
    page = open_page("viewer-1", "accuracy")
    summary = page.get_by_role("region", name="Live version")
    expect(summary).to_contain_text("0 of 30 random results reviewed")
    # This console draws no samples, so that the other tests know the order of its queue.
    settings = site.deployment.settings
    console_settings = ConsoleSettings(tokens=TOKENS_SETTING, sample_fraction=1)
    with run_console_in_thread(settings.model_copy(update={"console": console_settings})) as url:
        wait_until(lambda: len(call_api(url, "viewer-1", "GET", "results?count=60")) == 60)
        labels = cycle(label for label in LABELS if label != "travel")
        for _ in range(4):
            request = {"session": "a", "count": 10}
            for claim in call_api(url, "admin-1", "POST", "review/claims", json=request)["new"]:
                decision = {"item": claim["item"], "labels": [next(labels)]}
                call_api(url, "admin-1", "POST", "review/decisions", json=decision)
        wait_until(
            lambda: (
                site.deployment.registry.review_state.read_cursor()
                == site.deployment.registry.review_state.events.get_last_number()
            )
        )
    expect(summary).to_contain_text(re.compile(r"95% interval [\d.]+% to [\d.]+%"))
    expect(summary).to_contain_text("The whole interval is below the minimum of 80%")
    expect(page.get_by_role("region", name="By version")).to_contain_text(site.versions[0])


def test_an_admin_shadows_promotes_and_rolls_back(site, open_page):
    page = open_page("admin-1", "models")
    first, second = site.versions
    dialog, workers = page.get_by_role("dialog"), page.get_by_role("region", name="Workers")
    page.get_by_role("button", name="Shadow").click()
    expect(dialog).to_contain_text("Subscribers see no change")
    dialog.get_by_label("Share").fill("100")
    dialog.get_by_label("Duration").fill("4")

    def shadow_some_traffic():
        site.deployment.send_headlines(make_rows(5, seed=8))
        return dialog.get_by_role("button", name="Close").is_visible()

    dialog.get_by_role("button", name="Start").click()
    wait_until(shadow_some_traffic)
    expect(dialog).to_contain_text("Agreement")
    page.keyboard.press("Escape")

    page.get_by_role("button", name="Compare").click()
    expect(dialog.get_by_role("row")).to_have_count(1 + len(LABELS))
    page.keyboard.press("Escape")

    page.get_by_role("button", name="Promote").click()
    expect(dialog).to_contain_text(f"Live now{first}After this{second}")
    expect(dialog).to_contain_text("passes the gate")
    expect(dialog.get_by_role("row")).to_have_count(1 + len(LABELS))
    assert site.deployment.registry.get_desired_release().version == first
    dialog.get_by_label("Reason").fill(MARKUP)
    dialog.get_by_role("button", name="Promote").click()
    expect(workers).to_contain_text(second)
    latest_entry = page.get_by_role("region", name="History").get_by_role("row").nth(1)
    expect(latest_entry).to_contain_text(f"Promoted{second}admin-1{MARKUP}")

    page.get_by_role("button", name="Roll back").click()
    expect(dialog).to_contain_text(f"Live now{second}After this{first}")
    dialog.get_by_role("button", name="Roll back").click()
    expect(workers).to_contain_text(first)
    expect(latest_entry).to_contain_text(f"Rolled back{first}admin-1")


def test_an_admin_retrains_follows_the_job_and_cancels_it(site, open_page):
    registry = site.deployment.registry
    correction = StoredCorrection(title="股票基金 retrain", label=["finance"])
    registry.corrections.append_record(CorrectionBatch(corrections=[correction]))
    page = open_page("admin-1", "models")
    dialog, jobs = page.get_by_role("dialog"), page.get_by_role("region", name="Training jobs")
    page.get_by_role("button", name="Retrain").click()
    expect(dialog).to_contain_text("1 new, 0 earlier")
    dialog.get_by_role("button", name="Retrain").click()
    expect(jobs).to_contain_text("Waiting for a trainer")
    lease = registry.jobs.acquire_lease(600)  # as a trainer would

    def report_progress():
        registry.jobs.send_heartbeat(lease, "Fitting the n-gram tier", 0.25)
        return jobs.get_by_text("Fitting the n-gram tier").is_visible()

    wait_until(report_progress)
    expect(jobs.get_by_role("progressbar")).to_have_attribute("value", "0.25")
    jobs.get_by_role("button", name="Cancel job").click()
    dialog.get_by_role("button", name="Cancel job").click()
    expect(jobs).to_contain_text("Cancelled")


def test_several_labels_are_toggled_and_then_confirmed(site, open_page, multi_label_model):
    version = site.deployment.promote_checkpoint(multi_label_model).version
    try:
        wait_until(lambda: call_api(site.url, "viewer-1", "GET", "overview")["version"] == version)
        title = "医院疫苗医生 several"
        send_title(site, title)
        page = open_page("editor-1")
        page.get_by_role("listitem").filter(has_text=title).get_by_role("button").click()
        expect(get_story_heading(page)).to_be_focused()
        page.keyboard.type("/finance\n")
        expect(page.locator(".choice[aria-pressed=true] bdi")).to_have_text(["health", "finance"])
        page.keyboard.press("Enter")
        assert wait_for_correction(site, title) == ["health", "finance"]
    finally:
        call_api(site.url, "admin-1", "POST", "rollbacks", json={"wait_seconds": 60})


def test_every_page_fits_a_phone_in_chinese_and_names_its_controls(open_page):
    viewport = {"width": 360, "height": 740}
    page = open_page("admin-1", locale="zh-CN", color_scheme="dark", viewport=viewport)
    for index, title in enumerate(["实时", "审核", "准确率", "模型"]):
        page.get_by_role("navigation").get_by_role("link").nth(index).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        expect(page.locator(".loading")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"], title
        snapshot = page.locator("body").aria_snapshot()
        assert not re.search(
            r"- (button|link|textbox|searchbox|combobox|checkbox)(:|$)", snapshot, re.M
        )

    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 19, 23)")
    page.get_by_role("button", name="切换浅色或深色").click()
    page.get_by_role("button", name="English").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Models")
    expect(page.locator("html")).to_have_attribute("lang", "en")
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 243, 238)")


def test_outages_are_shown_and_a_decision_made_during_one_is_sent_after_it(site, open_page):
    send_title(site, "手机芯片 outage")
    page = open_page("editor-1", "review")
    stack, banners = site.deployment.stack, page.locator("#outages")
    title = get_story_heading(page).text_content()
    for server in (stack.redis, stack.kafka):
        server.stop()
    try:
        expect(banners).to_contain_text("Redis is unavailable")
        expect(banners).to_contain_text("Kafka is unavailable")
        page.keyboard.press("2")
        expect(page.get_by_role("status")).to_contain_text("Saved as")
    finally:
        for server in (stack.redis, stack.kafka):
            server.start()
    expect(banners).to_be_empty()
    wait_for_correction(site, title)

    page.get_by_role("link", name="Live").click()
    page.context.set_offline(True)
    expect(banners).to_contain_text("The console is unreachable")
    page.context.set_offline(False)
    send_title(site, "Back after the outage")
    expect(page.get_by_text("Back after the outage")).to_be_visible()
    expect(banners).to_be_empty()
