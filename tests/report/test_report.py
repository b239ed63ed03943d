import pytest
from helpers import as_printed, assert_nothing_is_cut_off, slow, toy_tables, write_atomic_files

from recbole_fairness import run_experiment


@pytest.mark.parametrize("width", [375, *slow(1280)])
def test_the_report_works_offline_and_has_a_section_for_each_variant(debiased, open_page, width):
    run = debiased("adv")
    assert (run.path / "report.html").stat().st_size < 500_000
    page = open_page(run.path / "report.html", width)
    text, opening = page.inner_text("body"), page.locator(".opening").first.bounding_box()
    assert opening["y"] + opening["height"] < 600
    assert page.locator(".variant h2").all_inner_texts()[1:] == ["Hiding age", "Hiding gender"]
    for section, name in zip(page.locator(".variant").all(), ("gender+age", "age", "gender"), strict=True):
        variant = run.results["variants"][name]
        assert f"{variant['ranking']['ndcg@10']:.4f}" in text
        may_leave = variant["decision"]["vectors"]["may_leave"]
        assert f"The user vectors may {'leave' if may_leave else 'not leave'}." in section.inner_text()
        leak = variant["attributes"][name]["vector_leakage"]
        assert f"\t{leak['bacc']:.1%}\t{leak['new_users']['bacc']:.1%}\t" in section.inner_text()
        assert "Vectors for other users" in section.locator(".chart text").all_text_contents()
    assert page.evaluate("[...document.querySelectorAll('.figures')].every(table => table.tHead)")
    assert all(warning in text for warning in run.results["warnings"])
    assert "<script>alert(1)</script>" in page.text_content("body")
    assert_nothing_is_cut_off(page)


def test_the_report_fits_on_paper(debiased, open_page):
    assert_nothing_is_cut_off(as_printed(open_page(debiased("adv").path / "report.html")))


def test_group_names_stay_text_in_the_charts(toy, tmp_path, open_page):
    interactions, users, _ = toy_tables()
    names = {"F": "<b>'F\"</b>", "M": "</svg><img src=//127.0.0.1:9/x>"}
    data = write_atomic_files(tmp_path, "toy", interactions, users.replace({"gender": names}))
    page = open_page(run_experiment(**toy | data | {"debias": "leace", "as_published": True}).path / "report.html")
    assert set(names.values()) <= set(page.locator(".chart text").all_text_contents())
