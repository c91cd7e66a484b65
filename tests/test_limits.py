import sys

import pytest

from protojax import limits


def test_a_state_that_cannot_fit_is_refused_with_its_size(cli):
    status, printed = cli(
        "--config=cope_digits", "--config.memory_size=2000000000", "--config.data.image_size=64"
    )
    assert status == 2
    assert "needs 8,208.00 GB" in printed.err
    assert "memory_size" in printed.err


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_a_cap_on_the_process_counts(python):
    code = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_DATA, (3 * 2**30,) * 2);"
        "from protojax.main import main; sys.exit(main())"
    )
    done = python("-c", code, "--config=cope_digits", "--config.memory_size=50000000")
    assert (done.returncode, "needs 3.60 GB" in done.stderr) == (2, True), done.stderr


def test_a_cap_on_a_control_group_above_the_process_counts(tmp_path):
    (tmp_path / "cgroup").write_text("3:cpu:/other\n0::/job/step\n")
    for folder, cap in (("job", "1000"), ("job/step", "max")):
        (tmp_path / folder).mkdir()
        for name, text in (("max", cap), ("current", "700"), ("stat", "anon 500\nfile 200\n")):
            (tmp_path / folder / f"memory.{name}").write_text(text)
    assert list(limits._room_in_control_groups(tmp_path / "cgroup", tmp_path)) == [500]
