import shutil

from experiments import publish, tables
from protojax import sweep


def test_the_results_page_is_not_stale():
    assert publish.page() == publish.PAGE.read_text(), "Run: python -m experiments.publish"


def test_the_sweeps_and_the_tables_have_the_same_cells():
    cells = {f"{s}/{cell}" for s in publish.SWEEPS for cell in sweep.load(publish.HERE / f"{s}.py")}
    rows = [row for grid in tables.GRIDS.values() for row in grid.rows.values()]
    rows += [tables.PRESETS.values(), tables.PRETRAINED.values()]
    assert {tables.SAME.get(cell, cell) for row in rows for cell, _ in row} == cells


def test_a_record_is_not_replaced_by_one_of_fewer_seeds(tmp_path, monkeypatch):
    shutil.copytree(publish.HERE / "results", tmp_path / "results")
    before = publish.stored("cope")
    monkeypatch.setattr(publish, "HERE", tmp_path)
    (tmp_path / "mnist").mkdir()
    (tmp_path / "mnist/results.json").write_text('{"seeds": [0]}')
    publish.collect("cope", tmp_path)
    assert publish.stored("cope") == before
