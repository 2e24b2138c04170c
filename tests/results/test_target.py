import pytest

from testbed.core.errors import InputError
from testbed.results.target import Spent, spent_until
from testbed.scenario.direction import direction_of
from testbed.scenario.study import Target
from tests.results.fabricate import draft


@pytest.mark.parametrize(
    ("direction", "names"),
    [
        ("maximize", "normalized_f1 terrain_accuracy acc_norm top5Acc acc5 mIoU mAP ROC-AUC r2"),
        ("minimize", "val_loss valLoss cross-entropy BER dice_loss top1_error grad_norm RMSE"),
        (None, "power glossary transferred score entropy accuracy_gap accuracy_drop neg_loss"),
        (None, "error_free_rate loss_reduction accuracy_std weight_norm"),
    ],
)
def test_only_whole_words_settle_a_direction(direction, names):
    assert [name for name in names.split() if direction_of(f"server.{name}") != direction] == []


def test_a_name_that_settles_nothing_needs_a_direction():
    target = {"metric": "server.score", "value": 1}
    with pytest.raises(InputError, match=r"target\.direction: .*maximize or minimize"):
        draft(target=target).resolve()
    stated = draft(target=target | {"direction": "Minimize"}).resolve()
    assert stated.written()["target"]["direction"] == "minimize"


def test_a_stated_direction_wins_and_air_bytes_are_counted_apart():
    offered = {"seconds": 1.5, "gnb_bytes": 70, "ue_bytes": 30}
    old = [offered | {"round": n, "server.loss": n} for n in (1, 2, 3)]
    rows = [row | {"gnb_air_bytes": 70, "ue_air_bytes": 10} for row in old]
    rising = Target(metric="server.loss", value=2, direction="maximize")
    assert spent_until(rows, rising) == Spent(2, 3.0, wire_bytes=200, air_bytes=160)
    assert spent_until(old, rising).air_bytes == 200
    assert spent_until(rows, Target(metric="server.loss", value=2)).round == 1
