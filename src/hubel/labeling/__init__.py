"""The logic of `hubel label`: the label table, active learning and the grids to show."""
