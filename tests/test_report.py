import csv
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest

import neurosim
from neurosim.common import plot_style
from neurosim.hardware.quantities import render
from tests import browser, report_cases
from tests.conftest import ROOT
from tests.graphs import mlp
from tests.report_cases import ODD_NAMES

SMALL = "model.nir --input data.npz --from nir --dt 1 --hw generic --effort low".split()


@pytest.fixture(scope="module")
def odd():
    return report_cases.odd_names()


@pytest.fixture(scope="module")
def odd_page(odd, tmp_path_factory):
    return neurosim.write_report(odd, tmp_path_factory.mktemp("page") / "odd.html")[0]


@pytest.fixture
def small(cli):
    mlp(2, 3).save("model.nir")
    np.savez("data.npz", input=np.ones((2, 3, 2), np.uint8), labels=[0, 1])
    return cli


def rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_page_has_the_results_numbers_and_keeps_names_as_text(odd, odd_page):
    page = odd_page.read_text(encoding="utf-8")
    assert "<script" not in page and "&lt;script&gt;$x_&amp;[red]層$</td>" in page and ">=1+2</text>" in page
    tiles = re.findall("<b>(.*?)</b>", page)
    assert tiles[2:5] == [render(odd.energy_j.total, "J"), render(odd.latency_s, "s"), render(odd.power_w.total, "W")]
    assert all(render(layer.energy_j.synapse, "J") in page for layer in odd.layers.values())
    assert not re.search(r"""(src|href)=["'](?!data:|#)""", page)


def test_bare_figures_do_not_pass_for_certain_ones():
    prices = {key: "1 pJ" for key in neurosim.load_hardware("loihi").figures if key.startswith("energy.")}
    chip = neurosim.load_hardware("loihi", prices | {"power.idle": "0 W"})
    text = neurosim.summary(neurosim.run(mlp(2, 3).load(), np.ones((2, 3, 2), np.uint8), chip), width=200)
    assert f"no range given; 0% rests on assumptions, besides {len(prices) + 1} figure(s) with no standing" in text


def test_comparisons_of_chips_say_how_far_to_trust_them(small):
    results = [neurosim.run(mlp(2, 3).load(), "data.npz", chip) for chip in ("generic", "tianjic")]
    generic, tianjic = neurosim.report_tables(results)["trust"]
    assert (generic["energy assumed"], tianjic["energy low (J)"]) == (1, None)
    assert generic["latency high (s)"] == results[0].trust.latency_s.high > results[0].latency_s
    printed = small("sweep", *SMALL, "--vary", "io.max_inputs=1,2", "--out", "sweep").out
    assert "100% rests on assumptions" in printed and "without figures, io.max_inputs=1: The network does" in printed


def test_csv_has_exact_numbers_whose_parts_add_up(odd, tmp_path):
    neurosim.write_report(odd, tmp_path / "r.csv")
    *parts, total = rows(tmp_path / "r-energy.csv")
    assert [part["layer"] for part in parts] == ["input", ODD_NAMES[0], "'=1+2", *ODD_NAMES[2:]]
    assert [float(part["SNN total (J)"]) for part in parts[1:]] == [own.energy_j.total for own in odd.layers.values()]
    assert float(total["SNN total (J)"]) == json.loads(odd.to_json())["energy_j"]["total"]
    for name in ("energy", "memory", "operations", "latency", "latency-by-layer"):
        *parts, total = rows(tmp_path / f"r-{name}.csv")
        for column in list(total)[1:]:
            summed = sum(float(part[column] or 0) for part in parts)
            assert column == "cores" or summed == pytest.approx(float(total[column]), rel=1e-12, abs=0), (name, column)
    assert odd.tables()["energy"][2]["layer"] == "=1+2" and odd.tables()["summary"][0]["latency (s)"] == odd.latency_s


def test_markdown_and_latex_keep_names_as_text(odd, tmp_path):
    from markdown_it import MarkdownIt

    markdown, latex = (neurosim.write_report(odd, tmp_path / f"r.{kind}")[0] for kind in ("md", "tex"))
    page = MarkdownIt("commonmark").enable("table").render(markdown.read_text(encoding="utf-8"))
    for name in ODD_NAMES:
        assert f"<td>{name.replace('&', '&amp;').replace('<', '&lt;').replace('>', '&gt;')}</td>" in page
    text = latex.read_text(encoding="utf-8")
    assert r"\textless{}script\textgreater{}\$x\_\&{[}red{]}層\$ &" in text
    assert r"слой\_β \%\#\{\}\textasciitilde{}\textasciicircum{}\textbackslash{}\textbar{}{*}" in text


def test_a_letter_without_a_font_is_given_by_its_number():
    from matplotlib.figure import Figure

    labels = []
    for kind, start in (("svg", b"<?xml"), ("pdf", b"%PDF"), ("png", b"\x89PNG")):
        drawn = plot_style.render_figure(
            lambda: labels.append(plot_style.label("$β\U00013000\n")) or Figure((1, 1)), kind
        )
        assert drawn.startswith(start)
    assert labels == ["$β\U00013000?", "$β[U+13000]?", "$β[U+13000]?"]


def test_a_long_name_loses_its_middle():
    with matplotlib.rc_context({"savefig.format": "svg"}):
        assert plot_style.label("abcdefghijklmnopqrstuvwxyz", 10) == "abcd…vwxyz"
        assert plot_style.label("第一畳み込み層", 10) == "第一…み層"


def test_a_report_needs_no_engine_and_its_tables_no_matplotlib(odd, tmp_path):
    script = (
        "import sys, neurosim; neurosim.write_report('.', 'r.tex'); print({'numba', 'matplotlib'} & set(sys.modules))"
    )
    odd.save(tmp_path)
    place = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(ROOT)}}
    assert subprocess.check_output([sys.executable, "-c", script], text=True, **place) == "set()\n"


def test_a_notebook_gets_the_answer_without_a_page_around_it(odd):
    shown = odd._repr_html_()
    assert render(odd.latency_s, "s") in shown and not re.search("<html|<script|body {", shown)


def test_a_run_reports_what_repeats_it_and_overwrites_nothing(small):
    first = small("run", *SMALL, "--threads=1", "--report", "r.md", "--out", "out", "--report", "r.csv")
    result = neurosim.load_result("out")
    assert first.status == 0 and result.setup.command == shlex.join(["neurosim", "run", *SMALL])
    assert result.setup.hashes["file model.nir"] == hashlib.sha256(Path("model.nir").read_bytes()).hexdigest()
    assert result.setup.command in Path("r.md").read_text(encoding="utf-8")
    for name in ("r.md", "r.csv"):
        for command in (["run", *SMALL, "--report"], ["report", "out", "--out"]):
            refused = small(*command, name)
            assert (refused.status, refused.out) == (2, "") and "--overwrite" in refused.err
    assert "ends in one of" in small("run", *SMALL, "--report", "r.docx").err
    Path("reports").mkdir(), Path("reports/report.html").touch()
    assert "reports/report.html already exists" in small("run", "--report", *SMALL[1:]).err.replace(os.sep, "/")


def test_a_network_that_does_not_fit_is_reported_too(small):
    done = small("run", *SMALL, "--set", "core.max_neurons=2", "--max-cores", 1, "--report")
    page = Path("reports/report.html").read_text(encoding="utf-8")
    assert done.status == 3 and "<h1>The network does not fit</h1>" in page and "needs 3 neurons" in page


def test_results_stand_side_by_side(small):
    for name, bits in (("=four", 4), ("eight", 8)):
        small("run", *SMALL, "--set", f"bits.weight={bits}", "--no-advice", "--out", name)
    assert small("report", "=four", "eight/result.json", "--out", "r.csv").status == 0
    assert rows("r-differences.csv") == [{"setting": "bits.weight", "1: =four": "4", "2: eight": "8"}]
    energies = [neurosim.load_result(name).energy_j.total for name in ("=four", "eight")]
    assert [float(row["energy (J)"]) for row in rows("r-summary.csv")] == energies
    assert float(rows("r-2-summary.csv")[0]["energy (J)"]) == energies[1]


def test_a_sweep_is_reported_at_once_or_from_its_folder(small):
    done = small(
        "sweep", *SMALL, "--vary", "energy.spike=1pJ,9pJ", "--out", "s", "--report", "a.csv", "--report", "a.pdf"
    )
    assert done.status == small("report", "s", "--out", "b.csv", "--out", "b.html").status == 0
    assert [row["energy (J)"] for row in rows("a-designs.csv")] == [r["energy_j.total"] for r in rows("s/results.csv")]
    assert rows("a-designs.csv") == rows("b-designs.csv") and list(Path().glob("a-front*.pdf"))
    assert Path("b.html").read_text(encoding="utf-8").count("<img") == 2
    Path("s/summary.json").write_text(Path("s/summary.json").read_text().replace('"status"', '"x"'))
    assert "damaged" in small("report", "s").err


@pytest.mark.parametrize(
    "damage",
    [
        lambda tree: tree["details"]["links"]["x"].append(1),
        lambda tree: tree["cores"].pop(),
        lambda tree: tree["time_shares"].pop("barrier"),
        lambda tree: tree["per_sample"].clear(),
        lambda tree: tree["fit"]["needs"].clear(),
    ],
)
def test_a_result_that_contradicts_itself_is_refused(odd, cli, damage):
    damage(tree := json.loads(odd.to_json()))
    Path("result.json").write_text(json.dumps(tree))
    done = cli("report", "result.json", "--out", "r.md")
    assert done.status == 2 and "result.json: this result is damaged" in done.err and not Path("r.md").exists()


def test_a_browser_shows_every_label_with_no_error_and_no_request(odd_page, tmp_path):
    if not browser.CHROMIUM:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")
    (silent,) = neurosim.write_report(report_cases.silent(), tmp_path / "silent.html")
    broken = tmp_path / "broken.html"
    extra = '<img src="missing.png"><svg><text y="20">a</text><text y="20">b</text></svg>'
    broken.write_text(silent.read_text(encoding="utf-8") + extra, encoding="utf-8")
    found, console = browser.measure([odd_page, silent, broken], tmp_path)
    assert all("'a' is on 'b'" in found.pop(("broken", width))["faults"] for width in (360, 1280))
    assert [own["faults"] for own in found.values()] == [[]] * 4 and found["odd", 360]["figures"] >= 12
    assert console and all("broken.html" in line for line in console)
