"""The page in a real browser, at a laptop's width and at a phone's."""

import pytest

from bench.cli.launch import ROOT
from bench.report.page import render_page
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.scores import read_results


@pytest.fixture(scope="module")
def addresses(tmp_path_factory):
    """The addresses of the pages of the published results."""
    folder = tmp_path_factory.mktemp("pages")
    found = {}
    for name in ("standard", "agents"):
        boards = [EnvLeaderboard(env) for env in read_results(ROOT / "results" / name)]
        path = folder / f"{name}.html"
        path.write_text(render_page(name, boards), encoding="utf-8")
        found[name] = path.as_uri()
    return found


@pytest.fixture(params=[(1280, 800), (390, 844)], ids=["laptop", "phone"])
def page(request, open_page, addresses):
    return open_page(addresses["standard"], *request.param)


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


def test_the_first_screen_has_the_answer_the_plot_and_the_table(page):
    answer, plot, table = (shown(page).locator(part) for part in (".answer", ".plot", ".ranking"))
    assert all(words in answer.inner_text() for words in ("fail no test", "leads on", "a tenth"))
    assert is_on_screen(page, answer) and is_on_screen(page, plot)
    assert plot.evaluate("image => image.naturalWidth") > 0
    assert is_on_screen(page, table.locator("tbody tr").first)
    assert is_on_screen(page, table) or page.viewport_size["width"] < 800
    assert table.locator("thead th").count() <= 6
    assert "Mean over 4 games" in shown(page).locator(".key").inner_text()


def test_marks_of_inflation_are_in_the_detailed_tables_alone_with_their_sentences(page):
    pick(page, "Mario")
    assert not {"‡", "§"} & set(shown(page).inner_text())
    toggle(page, "Insertion and deletion")
    section = shown(page).locator("details[open]")
    used = {"‡", "§"} & set(section.locator("table").inner_text())
    assert used and all(f"{mark} May be inflated" in section.inner_text() for mark in used)


def test_the_view_is_in_the_address_for_links_reload_and_back(page, open_page):
    pick(page, "Enduro")
    toggle(page, "Fidelity")
    assert state(open_page(page.url)) == ("Enduro", ["fidelity"])
    page.reload()
    assert state(page) == ("Enduro", ["fidelity"])
    assert page.get_by_role("combobox").input_value() == "enduro"
    page.go_back()
    assert state(page) == ("Enduro", [])
    page.go_back()
    assert state(page) == ("All games", [])
    page.go_forward()
    assert state(page) == ("Enduro", [])


def test_an_unknown_game_in_the_address_shows_all_games(open_page, addresses):
    assert state(open_page(addresses["standard"] + "#game=pong&open=x")) == ("All games", [])


def test_a_failed_test_leads_to_its_picture_in_one_click_and_back(page):
    row = shown(page).locator(".ranking tr", has_text="Occlusion")
    row.get_by_role("link", name="misses redundant causes").click()
    evidence = page.locator("li.failed:focus")
    assert evidence.inner_text().startswith("Misses redundant causes.")
    state_only, own, right = evidence.locator("figure").all()
    assert is_on_screen(page, state_only) and own.bounding_box()["width"] > 320
    assert own.locator("figcaption").inner_text() == "Occlusion"
    assert own.locator("text").all_text_contents() == ["decoy", "decoy", "cause", "cause"]
    assert "which is right" in right.inner_text()
    assert is_on_screen(page, page.get_by_role("combobox"))
    page.go_back()
    assert state(page) == ("All games", [])


def test_the_chosen_explainers_carry_across_games_and_a_reload(page):
    def captions():
        ticked = shown(page).locator("label:has(:checked)").all_inner_texts()
        assert shown(page).locator(".maps figcaption").all_inner_texts() == ["Frame", *ticked]
        return set(ticked)

    pick(page, "Enduro")
    toggle(page, "Maps")
    at_first = captions()
    shown(page).get_by_label("Grad-CAM", exact=True).check()
    pick(page, "Mario")
    assert captions() == at_first | {"Grad-CAM"} != at_first
    page.reload()
    assert captions() == at_first | {"Grad-CAM"}
    for title in captions():
        shown(page).get_by_role("checkbox", name=title, exact=True).uncheck()
    page.reload()
    assert captions() == set()


def test_every_table_sorts(page):
    assert page.locator("thead th:not(:has(button))").count() == 0
    table = shown(page).locator(".ranking")
    table.get_by_role("button", name="Seconds per state").click()
    cells = table.locator("tbody.explainers td:last-child").all()
    seconds = [cell.get_attribute("data-value") for cell in cells]
    timed = [float(value) for value in seconds if value != "nan"]
    assert timed == sorted(timed) and "nan" not in seconds[: len(timed)]

    toggle(page, "The study’s claims")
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


def test_nothing_is_wider_than_the_screen_with_everything_open(page):
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    page.wait_for_url("**open=methods**")
    for game in ("Seaquest", "All games"):
        pick(page, game)
        assert len(state(page)[1]) > 4
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


@pytest.mark.parametrize("width", [1280, 390])
def test_the_agents_page_shows_how_each_rank_moves(open_page, addresses, width):
    page = open_page(addresses["agents"], width)
    envs = read_results(ROOT / "results/agents")
    expected = []
    for env in envs:
        means = {row.label: row.summary("insertion@0.25").mean for row in env.explainers}
        expected.append(1 + sum(mean > means["lime"] for mean in means.values()))
    table = page.get_by_role("region", name="Rank by insertion")
    span, *ranks = table.locator("tr", has_text="LIME").locator("td").all_inner_texts()
    assert ranks == list(map(str, expected))
    assert span == f"{min(expected)}–{max(expected)}"
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert "(bundled) (bundled" not in page.content()
