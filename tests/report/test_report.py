import pytest
from helpers import as_printed, assert_nothing_is_cut_off, slow, toy_tables, write_atomic_files

from recbole_fairness import run_experiment


@pytest.mark.parametrize("width", [375, *slow(1280)])
def test_the_report_works_offline_and_shows_the_results(debiased, open_page, width):
    run = debiased("adv")
    assert (run.path / "report.html").stat().st_size < 6e6
    page = open_page(run.path / "report.html", width)
    text = page.inner_text("body")
    order = (
        "An attacker guesses",
        "The protection",
        "An attacker is a program",
        "Who can learn it",
        "What it cost",
        "What to do next",
        "Warnings",
    )
    assert page.locator(".opening").bounding_box()["y"] + page.locator(".opening").bounding_box()["height"] < 600
    assert [text.index(phrase) for phrase in order] == sorted(text.index(phrase) for phrase in order)
    assert "This answer is about the variant 'hide gender+age'" in text
    assert text.index("NDCG@10") == text.index("NDCG@10 measures")
    assert text.index("floor") == text.index("floor is the most")
    for variant in run.results["variants"].values():
        assert f"{variant['ranking']['ndcg@10']:.4f}" in text
        for measures in (variant["attributes"][name] for name in ("gender", "age")):
            assert all(
                f"{measures[key]['bacc']:.3f}" in text for key in ("paper_probe", "vector_leakage", "list_leakage")
            )
    assert all(warning in text for warning in run.results["warnings"])
    floors, bases, served = page.evaluate("document.querySelector('.chart').data.map(trace => trace.x)")
    leak = run.results["variants"]["gender+age"]["attributes"]["gender"]["vector_leakage"]
    for place, reading in enumerate([leak, leak["new_users"]]):
        assert [floors[place], bases[place], served[place]] == [reading[key] for key in ("floor", "base_bacc", "bacc")]
    path = run.results["variants"]["gender"]["fits"][0]["path"]
    curves = page.evaluate("[...document.querySelectorAll('.chart')].map(chart => chart.data[0].x)")
    assert [0, *(point["loss"] for point in path["points"])] in curves
    assert "<script>alert(1)</script>" in page.text_content("body")
    assert_nothing_is_cut_off(page)


def test_the_report_fits_on_paper(debiased, open_page):
    assert_nothing_is_cut_off(as_printed(open_page(debiased("adv").path / "report.html")))


def test_group_names_stay_text_in_the_charts(toy, tmp_path, open_page):
    interactions, users, _ = toy_tables()
    names = {"F": "<b>'F\"</b>", "M": "</script><img src=//127.0.0.1:9/x>"}
    data = write_atomic_files(tmp_path, "toy", interactions, users.replace({"gender": names}))
    page = open_page(run_experiment(**toy | data | {"model": "EASE", "debias": "exposure"}).path / "report.html")
    assert set(names.values()) <= set(page.locator(".chart text").all_text_contents())
