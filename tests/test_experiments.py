from experiments import publish, tables
from protojax import sweep


def test_the_results_page_is_not_stale():
    assert publish.page() == publish.PAGE.read_text(), "Run: python -m experiments.publish"


def test_the_sweeps_and_the_tables_have_the_same_cells():
    cells = {f"{s}/{cell}" for s in publish.SWEEPS for cell in sweep.load(publish.HERE / f"{s}.py")}
    rows = [row for grid in tables.GRIDS.values() for row in grid.rows.values()]
    rows += [tables.PRESETS.values(), tables.PRETRAINED.values()]
    assert {tables.SAME.get(cell, cell) for row in rows for cell, _ in row} == cells
