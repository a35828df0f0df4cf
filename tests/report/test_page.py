"""The page in a real browser, at a laptop's width and at a phone's."""

import pytest

from bench.report.page import render_page
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.scores import EnvScores
from tests.report.conftest import made_up, scored

LAPTOP, PHONE = (1280, 800), (390, 844)


def written(folder, name, envs):
    path = folder / f"{name}.html"
    path.write_text(render_page(name, list(map(EnvLeaderboard, envs))), encoding="utf-8")
    return path.as_uri()


@pytest.fixture(scope="module")
def address(results, tmp_path_factory):
    """The address of a page of published rows."""
    return written(tmp_path_factory.mktemp("page"), "mine", results._games)


@pytest.fixture(scope="module")
def leaderboard(tmp_path_factory):
    """The address of a page of 15 made-up explainers, on two agents that rank them otherwise."""
    results = []
    for env, sign in (("toy@weak", 1), ("toy@strong", -0.5)):
        for number in range(15):
            means = {"prediction": 0.5 + sign * number / 50, "real": 0.745 if number == 3 else 0.9}
            means |= {"pointing": 0.9, "pointing@one": 0.9}
            results.append(made_up(f"method {number}", means, env=env, seconds=2.0**number / 1e4))
        results.append(made_up("fitted", {"prediction": 0.9}, env=env))
        results.append(made_up("contrast", {"prediction": 0.2}, env=env, control=True))
    return written(tmp_path_factory.mktemp("page"), "ranked", scored(results))


@pytest.fixture
def page(open_page, address):
    return open_page(address, *LAPTOP)


@pytest.fixture
def phone(open_page, address):
    return open_page(address, *PHONE)


def shown(page):
    return page.locator(".game:visible")


def pick(page, game):
    page.get_by_role("combobox", name="Game").select_option(label=game)


def toggle(page, title):
    """Press a section's heading, and wait until the address has followed."""
    before = page.url
    page.locator("summary:visible", has_text=title).first.press("Enter")
    page.wait_for_function("before => location.href !== before", arg=before)


def state(page):
    opened = page.locator("details[open]:visible").all()
    keys = [details.get_attribute("data-section") for details in opened]
    return shown(page).get_attribute("aria-label"), keys


def is_on_screen(page, locator):
    box, size = locator.bounding_box(), page.viewport_size
    fits_across = box["x"] >= 0 and box["x"] + box["width"] <= size["width"]
    return fits_across and box["y"] >= 0 and box["y"] + box["height"] <= size["height"]


@pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_the_first_screen_has_the_answer_the_score_to_beat_and_the_plot(
    open_page, leaderboard, size
):
    page = open_page(leaderboard, *size)
    parts = ".answer", ".to-beat", ".plot", ".ranking"
    answer, to_beat, plot, table = (shown(page).locator(part) for part in parts)
    assert "method 14 leads on prediction" in answer.inner_text()
    assert all(words in to_beat.inner_text() for words in ("beat 0.57", "by about 0.0", "0.90"))
    assert all(is_on_screen(page, part) for part in (answer, to_beat, plot))
    assert plot.evaluate("image => image.naturalWidth") > 0
    assert is_on_screen(page, table if size == LAPTOP else table.locator("tbody tr").first)
    heads = [text.split()[0] for text in table.locator("thead th").all_inner_texts()]
    assert heads == ["Explainer", "Prediction", "Planted", "Real", "What", "Seconds"]
    assert table.get_by_text("unclear on real causes").is_visible()
    assert "Mean over 2 agents" in shown(page).locator(".key").inner_text()

    toggle(page, "rank moves between agents")
    ranks = page.get_by_role("region", name="Rank by prediction").locator(
        "tr", has_text="method 12"
    )
    assert ranks.locator("td").all_inner_texts() == ["3–13", "3", "13"]
    assert page.evaluate("document.documentElement.scrollWidth") <= size[0]


def test_the_published_pages_link_to_each_other_and_only_one_recommends(results, monkeypatch):
    monkeypatch.setattr("bench.report.page.published_folder", lambda name: results.folder)
    monkeypatch.setattr("bench.report.embedded.curves", lambda env: "")
    monkeypatch.setattr("bench.report.embedded.answer_plot", lambda board: "")
    five = EnvLeaderboard(EnvScores(results._games[0].rows[:5]))
    standard, agents = (render_page(name, [five]) for name in ("standard", "agents"))
    assert 'href="../agents/index.html"' in standard and 'href="../standard/index.html"' in agents
    assert "that fail no test" in agents and "that fail no test" not in standard
    assert standard.index("leads in score") < standard.index('class="ranking"')


def test_the_data_is_linked_and_each_package_is_listed_once(page):
    assert shown(page).get_by_role("link", name="summary.csv").is_visible()
    toggle(page, "How these results were made")
    text = page.locator("details[open]").inner_text()
    commands = [line for line in text.splitlines() if line.startswith("python -m bench")]
    assert text.count("torchvision") == 1 and len(set(commands)) == len(commands) > 1


def test_marks_of_inflation_are_in_the_detailed_tables_alone_with_their_sentences(page):
    pick(page, "Mario")
    assert not {"‡", "§"} & set(shown(page).inner_text())
    toggle(page, "Insertion and deletion")
    section = shown(page).locator("details[open]")
    used = {"‡", "§"} & set(section.locator("table").inner_text())
    assert used and all(f"{mark} May be inflated" in section.inner_text() for mark in used)


def test_the_view_is_in_the_address_for_links_reload_and_back(page, open_page):
    pick(page, "Seaquest")
    toggle(page, "Fidelity")
    assert state(open_page(page.url)) == ("Seaquest", ["fidelity"])
    page.reload()
    assert state(page) == ("Seaquest", ["fidelity"])
    assert page.get_by_role("combobox").input_value() == "seaquest"
    page.go_back()
    assert state(page) == ("Seaquest", [])
    page.go_back()
    assert state(page) == ("All games", [])
    page.go_forward()
    assert state(page) == ("Seaquest", [])


def test_an_unknown_game_in_the_address_shows_all_games(open_page, address):
    assert state(open_page(address + "#game=pong&open=x")) == ("All games", [])


@pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_a_failed_test_leads_to_its_picture_in_one_click_and_back(open_page, address, size):
    page = open_page(address, *size)
    row = shown(page).locator(".ranking tr", has_text="VisionMask")
    row.get_by_role("link", name="cannot tell a cause").click()
    evidence = page.locator("li.failed:focus")
    assert evidence.inner_text().startswith("Cannot tell a cause from a decoy.")
    state_only, own, right = evidence.locator("figure").all()
    assert is_on_screen(page, state_only) and own.bounding_box()["width"] > 320
    assert own.locator("figcaption").inner_text() == "VisionMask (compact)"
    assert own.locator("text").all_text_contents() == ["decoy", "cause"]
    assert "which is right" in right.inner_text()
    assert is_on_screen(page, page.get_by_role("combobox"))
    page.go_back()
    assert state(page) == ("All games", [])


def test_the_chosen_explainers_carry_across_games_and_a_reload(page):
    def captions():
        ticked = shown(page).locator("label:has(:checked)").all_inner_texts()
        assert shown(page).locator(".maps figcaption").all_inner_texts() == ["Frame", *ticked]
        return set(ticked)

    pick(page, "Seaquest")
    toggle(page, "Maps")
    at_first = captions()
    shown(page).get_by_label("Grad-CAM", exact=True).check()
    pick(page, "Mario")
    assert captions() == at_first | {"Grad-CAM"} != at_first
    page.reload()
    assert captions() == at_first | {"Grad-CAM"}
    shown(page).locator(":checked").evaluate_all("boxes => boxes.forEach(box => box.click())")
    page.reload()
    assert captions() == set()


def test_tables_sort_by_their_numbers(page):
    table = shown(page).locator(".ranking")
    table.get_by_role("button", name="Seconds per state").click()
    cells = table.locator("tbody.explainers td:last-child").all()
    seconds = [cell.get_attribute("data-value") for cell in cells]
    timed = [float(value) for value in seconds if value != "nan"]
    assert timed == sorted(timed) and "nan" not in seconds[: len(timed)]

    toggle(page, "The study’s claims")
    toggle(page, "Each claim")
    table = page.get_by_role("region", name="one by one")
    table.get_by_role("button", name="Difference").first.click()
    texts = table.locator("tbody td:nth-child(5)").all_inner_texts()
    gaps = [float(text.split()[0].replace("−", "-").replace(",", "")) for text in texts]
    assert gaps == sorted(gaps) and gaps[0] < 0 < gaps[-1]


def test_the_methods_and_the_bibtex_are_copied(page):
    toggle(page, "Methods and BibTeX")
    for name, opening in (("methods paragraph", "We compared"), ("BibTeX", "@")):
        button = page.get_by_role("button", name=name).element_handle()
        button.click()
        page.wait_for_function("button => button.textContent === 'Copied'", arg=button)
        assert page.evaluate("navigator.clipboard.readText()").startswith(opening)


def test_nothing_is_wider_than_a_phone_with_everything_open(phone):
    phone.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    phone.wait_for_url("**open=methods**")
    for game in ("Seaquest", "All games"):
        pick(phone, game)
        assert phone.locator("details[open]:visible").count() > 4
        assert phone.evaluate("document.documentElement.scrollWidth") <= PHONE[0]


def test_a_rows_four_figures_share_one_line_on_a_phone(open_page, leaderboard):
    row = shown(open_page(leaderboard, *PHONE)).locator(".ranking tbody tr").first
    boxes = [cell.bounding_box() for cell in row.locator("td:not(.words)").all()]
    assert len(boxes) == 4
    assert max(box["y"] for box in boxes) < min(box["y"] + box["height"] for box in boxes)
