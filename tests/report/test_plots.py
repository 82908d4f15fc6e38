import base64

import pytest

from w2c.report.plots import inline, plotting


def svg_of(values, title=""):
    with plotting() as figure:
        axes = figure.subplots()
        axes.semilogy(values)
        axes.set_title(title)
        return base64.b64decode(inline(figure, "a plot").split("base64,")[1].split('"')[0]).decode()


@pytest.mark.parametrize(("values", "label"), [([1e-4, 1], ">0.001<"), ([0.02, 0.05], ">0.03<")])
def test_a_logarithmic_axis_has_plain_labels_however_narrow(values, label):
    assert label in svg_of(values)


def test_a_name_with_dollars_and_markup_stays_text():
    assert r"$\frac$ &lt;/script&gt;" in svg_of([1, 2], r"$\frac$ </script>")
