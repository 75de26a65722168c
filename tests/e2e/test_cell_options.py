"""A Python cell's line of options, and the forms `data` and `chart` that it can ask for."""
import json

import pytest

pytestmark = pytest.mark.unsanitized

DATA, CHART = (f"application/vnd.sandpool.{name}+json" for name in ("data", "chart"))
LEFT_OUT = "text/vnd.sandpool.left-out"


@pytest.fixture(scope="module")
def run(daemon):
    with daemon.connect() as client:
        lease = client.call("lease", pool="python-data", limits={"wall_ms": 120000})["lease"]

        def execute(code, options="data chart"):
            line = f"%%sandpool {options}\n" if options else ""
            return client.call("exec", lease=lease, code=line + code)

        execute("import numpy as np, pandas as pd, matplotlib.pyplot as plt\n"
                "plt.rcParams['figure.dpi'] = 10")
        yield execute


def chart(run, code):
    result = run(code)
    assert not result["exception"] and LEFT_OUT not in result["displays"][0], result
    return json.loads(result["displays"][0][CHART])


def test_only_a_cell_that_asks_gets_more(run):
    code = "plt.pie([1]); pd.DataFrame({'a': [1]})"
    asked, plain = run(code, "count data chart"), run(code, None)
    count = int(asked["displays"][0]["application/vnd.sandpool.count+json"])
    assert DATA in asked["value"] and CHART in asked["displays"][1]
    assert (sorted(plain["value"]), [sorted(forms) for forms in plain["displays"]]) == (
        ["text/html", "text/plain"], [["image/png", "text/plain"]])
    assert run(f"In[{count}]")["value"]["text/plain"] == repr(code)
    assert "no option 'tabel', only chart" in run("1", "tabel")["exception"]["message"]


def test_a_frame_gives_its_columns_or_says_why_not(run):
    assert json.loads(run("""
        frame = pd.DataFrame({"n": [1.5, np.inf], "when": pd.to_datetime(["2020-01-02", None]),
                              7: pd.array([1, None], "Int64"), "any": [np.arange(2), {1: b"x"}]})
        pd.concat([frame, frame.n], axis=1)
    """)["value"][DATA]) == {"n": [1.5, None], "when": ["2020-01-02T00:00:00", None],
                             "7": [1, None], "any": [[0, 1], {"1": "b'x'"}], "n.1": [1.5, None]}
    for code, why in [("np.zeros(250001)", "250001 values"), ("['x' * (5 << 20)]", "4 MiB")]:
        forms = run(f"pd.DataFrame({code})")["value"]
        assert DATA not in forms and why in forms[LEFT_OUT]


def test_a_line_chart(run):
    assert chart(run, """
        plt.plot(["a", "b", "c"], [1, np.nan, 100], label="up"); plt.axhline(5); plt.title("T")
        plt.yscale("log"); plt.yticks([1, 100], ["low", "high"])
        plt.xlabel("sin(x)"); plt.ylabel("Speed (m/s)")
    """) == {"type": "line", "title": "T", "x_label": "sin(x)", "x_unit": None,
             "y_label": "Speed (m/s)", "y_unit": "m/s", "x_scale": "categorical",
             "x_ticks": [0, 1, 2], "x_tick_labels": ["a", "b", "c"], "y_scale": "log",
             "y_ticks": [1, 100], "y_tick_labels": ["low", "high"],
             "elements": [{"label": "up", "points": [["a", 1], ["c", 100]]}]}


def bars(*rows):
    return [dict(zip(("group", "label", "value"), row)) for row in rows]


BOXES = [{"label": "a", "min": 1, "first_quartile": 2, "median": 3, "third_quartile": 4, "max": 4,
          "outliers": [50]},
         {"label": "b", "min": 7, "first_quartile": 7, "median": 7, "third_quartile": 7, "max": 7,
          "outliers": []}]
SAMPLES = "pd.DataFrame({'a': [1, 2, 3, 4, 50], 'b': 7})"
KINDS = [
    ("plt.colorbar(plt.scatter([1, 2], [3, 4], c=[5, 6], label='s'))", "scatter",
     [{"label": "s", "points": [[1, 3], [2, 4]]}]),
    ("plt.plot(np.array(['2020-01-02'], 'datetime64[D]'), [1], 'o')", "scatter",
     [{"label": "Group 0", "points": [["2020-01-02T00:00:00+00:00", 1]]}]),
    ("pd.Series([1, 2, 3], pd.date_range('2020-01-01', periods=3)).plot(label='p')", "line",
     [{"label": "p", "points": [[f"2020-01-0{day}T00:00:00", day] for day in (1, 2, 3)]}]),
    ("pd.DataFrame({'g': [1, 2], 'h': [3, -4]}, ['a', 'b']).plot.bar()", "bar",
     bars(("g", "a", 1), ("g", "b", 2), ("h", "a", 3), ("h", "b", -4))),
    ("plt.errorbar([1, 2], [3, 4], yerr=1, capsize=2, label='e')", "line",
     [{"label": "e", "points": [[1, 3], [2, 4]]}]),
    ("plt.barh(['a', 'b'], [5, 5])", "bar", bars(("Group 0", "a", 5), ("Group 0", "b", 5))),
    ("plt.hist([0, 0, 4], bins=2, label='n')", "bar", bars(("n", "1", 2), ("n", "3", 1))),
    ("plt.pie([1, 3], labels=['a', 'b'])", "pie",
     [{"label": "a", "angle": 90, "radius": 1}, {"label": "b", "angle": 270, "radius": 1}]),
    (f"{SAMPLES}.plot.box()", "box_and_whisker", BOXES),
    (f"{SAMPLES}.plot.box(vert=False, patch_artist=True, notch=True, showmeans=True)",
     "box_and_whisker", BOXES),
    ("plt.imshow([[1]])", "unknown", []),
]


@pytest.mark.full
def test_each_kind_of_plot_within_a_superchart(run):
    code = "".join(f"plt.subplot(4, 3, {at}); {plot}\n".replace(".bar()", ".bar(ax=plt.gca())")
                   .replace(".box(", ".box(ax=plt.gca(), ")
                   for at, (plot, _, _) in enumerate(KINDS, 1))
    found = chart(run, code + "plt.suptitle('All')")
    assert (found["type"], found["title"]) == ("superchart", "All")
    assert [(each["type"], each["elements"]) for each in found["elements"]] == [
        (kind, elements) for _, kind, elements in KINDS]
    assert "100001 points" in run("plt.plot(np.zeros(100001))")["displays"][0][LEFT_OUT]


def test_an_unrecorded_cell_is_like_any_other_but_takes_no_number(daemon):
    with daemon.connect() as client:
        lease = client.call("lease", pool="python")["lease"]

        def value(code):
            result = client.call("exec", lease=lease, code=code)
            assert not result["exception"], result["exception"]
            return result["value"]["text/plain"]

        assert value("7") == "7"
        assert value("%%sandpool unrecorded\n'IPython.core', 'get_' 'ipython' in globals()") == (
            "('IPython.core', True)")
        assert value("len(In), _, list(Out)") == "(3, 7, [1])"


def test_a_form_that_is_too_large_is_named(run):
    result = run("display({'text/plain': 'a', 'a/b': 'x' * (33 << 20)}, raw=True)", None)
    assert result["displays"] == [{"text/plain": "a"}]
    assert b"a/b was left out" in result["stderr"]


@pytest.mark.parametrize("excess", [0, 1])
def test_a_repr_that_is_cut_is_named(run, excess):
    result = run(f"text = 'x' * ((4 << 20) - 2 + {excess}); display(text); text", None)
    for forms in (result["value"], *result["displays"]):
        assert len(forms["text/plain"]) == 4 << 20
    assert result["stderr"].count(b"text/plain was cut: it has 4194305 characters") == 2 * excess
    assert bool(result["stderr"]) == bool(excess)
