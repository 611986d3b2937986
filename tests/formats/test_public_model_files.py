"""Files that other tools wrote, against answers that other tools computed."""

import json
import re

import numpy as np
import pytest
from format_oracles import prior_marginal

from jaxsample.core.errors import FileError
from jaxsample.formats import load, load_evidence

pytestmark = pytest.mark.filterwarnings("ignore::jaxsample.formats.FileWarning")

REFUSALS = {
    "continuous_Example.net": "continuous node",
    "dynamic_tutorial6.xdsl": "Dynamic",
    "equation_tutorial7.xdsl": "equation node",
    "influence_OilWildcatter.xml": "decision node",
    "influence_Pinball.xdsl": "decision node",
    "short_table_BIFReader_file3.bif": "'n6', but found 10",
    "agrum_BNUAIIO_file.uai": "pyAgrum",
}


def loosely(name):
    return re.sub(r"[\W_]", "", name)


def test_every_file_gives_the_expected_marginals_or_a_named_refusal(shared_data):
    folder = shared_data / "formats"
    expected = json.loads((folder / "expected.json").read_text())
    for path in sorted(set(folder.glob("*/*")) - set(folder.glob("*/*.evid"))):
        if path.name in REFUSALS:
            with pytest.raises(FileError, match=rf"{path.name}, line \d+: .*{REFUSALS[path.name]}"):
                load(path)
            continue
        net = load(path)
        names = {loosely(name): name for name in net.variables}
        for name, marginal in expected.pop(f"{path.parent.name}/{path.name}", {}).items():
            found = prior_marginal(net, names[loosely(name)])
            np.testing.assert_allclose(found, marginal, atol=2e-5, err_msg=f"{path} {name}")
    assert not expected


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("formats/xdsl/pyagrum_alarm.xdsl", "networks/alarm.bif.gz"),
        ("formats/xdsl/genie_CancerOR2.xdsl", "formats/xdsl/genie_CancerOR2_CPT.xdsl"),
    ],
)
def test_two_files_of_one_network_agree(shared_data, first, second):
    one, other = load(shared_data / first), load(shared_data / second)
    for name in other.variables:
        axes = [*map(one.parents(name).index, other.parents(name)), -1]
        np.testing.assert_allclose(one.table(name).transpose(axes), other.table(name), atol=1e-6)


def test_networks_have_the_variables_and_states_of_their_recorded_cases(shared_data):
    for path in (shared_data / "networks").iterdir():
        net, case = load(path), shared_data / "cases" / path.name.replace(".bif.gz", ".json")
        for name, marginal in (
            (json.loads(case.read_text()) if case.exists() else {}).get("marginals", {}).items()
        ):
            assert net.states(name) == tuple(marginal)


def test_uai_evidence_is_certain_in_the_published_marginals(shared_data):
    observed = 0
    for path in (shared_data / "uai").glob("*.uai.gz"):
        net = load(path)
        evidence = load_evidence(path.with_suffix(".evid"), net)
        published = iter(path.with_suffix(".MAR").read_text().split()[1:])
        assert int(next(published)) == len(net)
        for name in net.variables:
            marginal = [float(next(published)) for _ in range(int(next(published)))]
            assert len(marginal) == len(net.states(name))
            if name in evidence:
                assert marginal[int(evidence[name])] == 1
                observed += 1
    assert observed > 40


@pytest.mark.parametrize("name", ["IRT5P", "MiniACEDPM"])
def test_netica_networks_have_the_beliefs_that_netica_saved(shared_data, name):
    net = load(path := shared_data / "wild" / f"{name}.dne")
    beliefs = re.findall(
        r"(?s)\nnode (\w+) \{\s+kind = NATURE.*?belief = \((.*?)\)", path.read_text()
    )
    assert [variable for variable, _ in beliefs] == list(net.variables)
    for variable, belief in beliefs:
        expected = [float(number) for number in belief.split(",")]
        np.testing.assert_allclose(prior_marginal(net, variable), expected, atol=1e-6)


@pytest.mark.parametrize("name", ["adhd", "aircrash", "covid1", "soil"])
def test_published_networks_keep_the_spaces_in_their_states(shared_data, name):
    net = load(shared_data / "wild" / f"bnrep_{name}.bif")
    assert any(" " in state for variable in net.variables for state in net.states(variable))
