import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf

from w2c.cli.quoting import quote_overrides


def as_hydra_reads(argument):
    (override,) = OverridesParser.create().parse_overrides(quote_overrides([argument]))
    return OmegaConf.to_container(OmegaConf.create({"value": override.value()}), resolve=True)["value"]


@pytest.mark.parametrize(
    "path",
    ["my data (1).csv", "données.csv", "copy-#2l", "a,b.csv", "it's.csv", "C:\\runs\\", "${x}.csv", "007", "a=b"],
)
def test_paths_arrive_as_typed(path):
    assert as_hydra_reads(f"task.path={path}") == path


@given(st.text(" a€#()[]{}$\\'=:,*", min_size=1).filter(lambda text: text[0] != "'"))
def test_any_path_arrives_as_typed(path):
    assert as_hydra_reads(f"checkpoint={path}") == path


def test_lists_of_column_names():
    names = as_hydra_reads("task.inputs=[Prix (€), size [m, net],'a,b',</script>,=1+1]")
    assert names == ["Prix (€)", "size [m, net]", "a,b", "</script>", "=1+1"]


def test_other_values_keep_hydras_grammar():
    assert as_hydra_reads("task.inputs=null") is None
    assert as_hydra_reads("task.inputs={x:[0,3]}") == {"x": [0, 3]}
    assert as_hydra_reads("seed=3") == 3


def test_commas_part_the_choices_of_a_sweep():
    assert quote_overrides(["task.path=[a (1,2).txt, b.txt]"]) == ["task.path=['a (1,2).txt','b.txt']"]
    assert quote_overrides(["-m", "task.path=a (1,2).csv,b.csv"]) == ["-m", "task.path='a (1,2).csv','b.csv'"]
