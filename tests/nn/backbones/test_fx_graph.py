import pytest

from hubel.config.network import GraphOperation
from hubel.errors import UsageError
from hubel.nn.backbones.fx_graph import OperatorGraph


@pytest.mark.parametrize("name", ["from_file.default", "__class__.__init__", "save.default", "pow"])
def test_untrusted_graph_may_name_only_core_operators(name):
    with pytest.raises(UsageError, match="core operators"):
        OperatorGraph([GraphOperation(operator=name, arguments=[])])
