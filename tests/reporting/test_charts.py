from hubel.reporting.charts import HEIGHT, WIDTH, create_line_chart, create_reliability_diagram


def test_points_are_scaled_to_round_axis_limits():
    chart = create_line_chart("Loss", "epoch", [(0, 1.9), (5, 1), (10, 0)], ".2g")
    assert [label for _, label in chart.y_ticks] == ["0", "0.5", "1", "1.5", "2"]
    assert chart.points[1:] == [(WIDTH / 2, HEIGHT / 2), (WIDTH, HEIGHT)]


def test_a_curve_of_zeros_has_an_axis():
    assert create_line_chart("Error", "size", [(10, 0)], ".0%").y_ticks[-1] == (0, "4%")


def test_a_long_curve_has_no_markers():
    assert create_line_chart("Loss", "epoch", list(enumerate(range(16))), "g").marker_radii == []


def test_reliability_markers_grow_with_the_bin_count():
    bins = [
        {"count": 1, "confidence": 0.5, "accuracy": 0},
        {"count": 99, "confidence": 1, "accuracy": 1},
    ]
    chart = create_reliability_diagram(bins, 100)
    assert chart.points == [(WIDTH / 2, HEIGHT), (WIDTH, 0)]
    assert chart.marker_radii == [2.7, 9.0]
