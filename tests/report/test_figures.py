import pytest

from gnn_pl.core.figures import picture


@pytest.mark.parametrize("scale", ["log", "symlog"])
def test_a_logarithmic_axis_has_plain_numbers(scale):
    drawn = []

    @picture
    def draw(figure):
        drawn.append(figure.add_subplot(yscale=scale, ylim=(5, 200)))

    draw()
    labels = {label.get_text() for label in drawn[0].get_yticklabels(which="both")}
    assert {"10", "100"} <= labels
    assert not any("$" in label for label in labels)
