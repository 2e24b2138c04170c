import io

import pytest

import testbed
from testbed.results.report import build_report, labels
from tests.results.fabricate import record_sweep


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    record_sweep(folder, {"link.loss": [0.1, 0.3], "transport": ["arq", "udp"]})
    return folder


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ("server.accuracy", "test accuracy"),
        ("server.test_acc", "test accuracy"),
        ("server.train_loss", "train loss"),
        ("train.train_loss", "training loss"),
        ("evaluate.eval_acc", "clients' test accuracy"),
        ("server.macro-f1", "macro F1"),
    ],
)
def test_a_metric_is_named_for_a_reader(column, words):
    assert labels.metric(column) == words


def test_a_figure_takes_the_lines_labels_and_width_that_are_asked(sweep):
    figure = testbed.plot(sweep, "round-time", lines={"udp": "$1 UDP"}, ylabel="T", width="column")
    (axes,) = figure.axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("Packet loss (%)", "T")
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["$1 UDP", "floor"]
    assert figure.get_figwidth() == 3.5
    seconds = testbed.load(sweep, "rounds").query("transport == 'udp'").groupby("link.loss")
    assert list(axes.lines[0].get_ydata()) == pytest.approx(list(seconds["seconds"].mean()))
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    assert b"/FontFile2" in pdf.getvalue() and b"/Type3" not in pdf.getvalue()


def test_an_accuracy_is_in_per_cent(sweep):
    assert testbed.plot(sweep, "metric-by-time-1").axes[0].get_ylabel() == "Test accuracy (%)"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"figure": "metric-by-time"},
            r"from: metric-by-time-1 \(packet loss 10%\), metric-by-time-2 \(packet loss 30%\)",
        ),
        ({"figure": "nothing"}, "round-time, gnb-packets"),
        ({"lines": ["ark"]}, "'arq'"),
        ({"lines": []}, "at least one of: arq, udp"),
        ({"width": "wide"}, "'column', 'page', or inches"),
        ({"width": 88}, "inches from 2 to 40"),
    ],
)
def test_a_bad_choice_names_the_good_ones(sweep, options, message):
    with pytest.raises(testbed.InputError, match=message):
        testbed.plot(sweep, **options)


def test_tables_for_latex_keep_a_users_text_as_text(tmp_path):
    record_sweep(tmp_path, {}, {r"[1%] \input{x} & $a_b^c #~": {}, "plain": {"clients": 3}}, 2)
    build_report([tmp_path], latex=True)
    lines = (tmp_path / "tables/all-cells.tex").read_text().splitlines()
    assert lines[:2] == [r"\begin{tabular}{lrrrrrrrr}", r"\toprule"]
    assert lines[4].startswith(
        r"{[}1\%{]} \textbackslash{}input\{x\} \& \$a\_b\textasciicircum{}c"
        r" \#\textasciitilde{} & 2 &"
    )
    assert r"$\pm$" in lines[4] and lines[-1] == r"\end{tabular}"
    assert (tmp_path / "tables/settings.tex").is_file()


def test_a_table_for_latex_prints_what_its_marks_mean(tmp_path):
    def rounds_of(cell):
        return [None, 1.0][: 1 + cell.scenario.seed]

    record_sweep(tmp_path, {"transport": ["udp"]}, repeats=2, rounds_of=rounds_of)
    build_report([tmp_path], "75%", latex=True)
    lines = (tmp_path / "tables/all-cells.tex").read_text().splitlines()
    assert lines[0] == r"\begin{tabular}{lrrrrrrrrrr}"
    assert r"& \textgreater{} 5.5 s (1 of 2 reached) &" in lines[4] and "{*}" in lines[4]
    note = r"\multicolumn{11}{l}{\footnotesize "
    assert lines[5:7] == [r"\bottomrule", note + r"Means $\pm$ half the 95\% interval.} \\"]
    assert lines[-3].startswith(note + r"\textgreater{} A lower bound")
    assert lines[-2].startswith(note + "{*} Includes rounds that the time-out cut short")


def test_figures_of_one_setting_are_told_apart_by_their_lines(tmp_path):
    record_sweep(tmp_path, {}, {f"c{n}": {"clients": n + 1} for n in range(13)})
    with pytest.raises(testbed.InputError, match=r"-1 \(lines 'c0' to 'c5'\), .*'c6' to 'c12'"):
        testbed.plot(tmp_path, "metric-by-time")


def test_a_bare_value_names_the_one_line_that_has_it(tmp_path):
    def legend(lines):
        figure = testbed.plot(tmp_path, "round-time", lines=lines)
        return [text.get_text() for text in figure.legends[0].get_texts()]

    record_sweep(tmp_path, {"link.loss": [0.1, 0.3], "clients": [2, 12]}, {"a": {}})
    assert legend({"2": "Two"}) == ["Two", "floor"]
    assert legend(["12"]) == ["a, clients 12", "floor"]
    with pytest.raises(testbed.InputError, match=r"several.*'a, clients 2', 'a, clients 12'"):
        legend(["a"])
