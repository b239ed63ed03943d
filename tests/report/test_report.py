import pytest
from helpers import toy_tables, write_atomic_files

from recbole_fairness import run_experiment


@pytest.mark.parametrize("width", [1100, 375])
def test_the_report_works_offline_and_shows_the_results(debiased, open_page, width):
    run = debiased("adv")
    assert (run.path / "report.html").stat().st_size < 6e6
    page = open_page(run.path / "report.html", width)
    text = page.inner_text("body")
    assert (
        text.index("What leaked") < text.index("What leaks now") < text.index("What it cost") < text.index("Warnings")
    )
    for variant in run.results["variants"].values():
        assert f"{variant['ranking']['ndcg@10']:.4f}" in text
        for measures in variant["attributes"].values():
            assert all(
                f"{measures[key]['bacc']:.3f}" in text for key in ("paper_probe", "vector_leakage", "list_leakage")
            )
    assert all(warning in text for warning in run.results["warnings"])
    plotted = page.evaluate("document.querySelector('.chart').data[1].x")
    assert plotted[1] == run.results["variants"]["gender"]["attributes"]["gender"]["vector_leakage"]["bacc"]
    assert "<script>alert(1)</script>" in page.text_content("body")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_group_names_stay_text_in_the_charts(toy, tmp_path, open_page):
    interactions, users, _ = toy_tables()
    names = {"F": "<b>'F\"</b>", "M": "</script><img src=//127.0.0.1:9/x>"}
    data = write_atomic_files(tmp_path, "toy", interactions, users.replace({"gender": names}))
    page = open_page(run_experiment(**toy | data | {"model": "EASE", "debias": "exposure"}).path / "report.html")
    assert set(names.values()) <= set(page.locator(".chart text").all_text_contents())
