import json

import numpy as np
import pytest
from click.testing import CliRunner

import mrf
from mrf.cli import main


@pytest.fixture
def infer(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "grid.uai"
    model = mrf.grid_model(rng.normal(size=(12, 12, 2)), 0.3 * rng.normal(size=(264, 2, 2)))
    mrf.io.write_model(model, path)
    return lambda options: CliRunner().invoke(main, ["infer", str(path), *options.split()])


def test_an_approximate_log_z_comes_with_its_bounds(infer):
    exact = json.loads(infer("--task PR --method auto --format json").stdout)
    assert (exact["method"], exact["exact"]) == ("exact", True)
    found = json.loads(infer("--task PR --method TRW --format json").stdout)
    assert (found["method"], found["exact"], found["converged"]) == ("trw", False, True)
    assert found["log_z_bounds"][0] is None
    assert found["log_z_bounds"][1] > exact["log_z"]


def test_a_seed_repeats_gibbs_sampling(infer):
    first, again = (infer("--method gibbs --seed 1 -v 0").stdout for _ in range(2))
    assert first == again
    assert "R-hat" in first
    assert "effective sample size" in first


@pytest.mark.filterwarnings("default::mrf.ConvergenceWarning")
def test_a_run_that_is_cut_short_warns(infer):
    result = infer("--method bp --time-limit 1e-9 --task MAP --format json")
    assert result.stderr.startswith("Warning: bp has not converged")
    assert json.loads(result.stdout)["converged"] is False


def test_uai_output_stays_clean_and_the_caveat_goes_beside_it(infer):
    result = infer("--method mean_field --task PR --format uai")
    assert len(result.stdout.split()) == 2
    assert "exact: no" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--method gibbs --task MAP", "'expansion'"),
        ("--method loopy", "'bp'"),
        ("--time-limit -1", "time_limit"),
    ],
)
def test_a_bad_choice_is_explained(infer, options, message):
    result = infer(options)
    assert result.exit_code == 2
    assert message in result.stderr
