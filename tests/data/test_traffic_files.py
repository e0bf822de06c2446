import zipfile

import numpy as np
import pytest

from mithridate.bandits.model.requests import BLOCK
from mithridate.bandits.worlds import open_world

RANDOM = np.random.default_rng(0)
CONTEXTS = RANDOM.normal(size=(BLOCK + 30, 3, 4))
REWARDS = RANDOM.integers(2, size=(BLOCK + 30, 3))
CHOSEN = RANDOM.integers(3, size=BLOCK + 30)
WAS_CHOSEN = np.arange(3) == CHOSEN[:, None]


def with_value(array, place, value):
    changed = array.astype(float)
    changed[place] = value
    return changed


def save(path, **changes):
    arrays = {"contexts": CONTEXTS, "rewards": REWARDS} | changes
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


def test_traffic_is_played_in_order_whatever_the_seed(tmp_path):
    path = save(tmp_path / "traffic.npz", feature_names=np.array(list("abcd")))
    traffic = open_world(str(path))
    assert (traffic.max_rounds, traffic.n_arms, traffic.feature_names) == (280, 3, tuple("abcd"))
    blocks = [traffic.block(seed=5, index=0), traffic.block(seed=9, index=1)]
    assert np.array_equal(
        np.concatenate([b.requests.arm_features for b in blocks]), np.float32(CONTEXTS)
    )
    assert np.array_equal(np.concatenate([b.rewards for b in blocks]), REWARDS)
    assert any("replays this same traffic" in note for note in traffic.notes)


def test_writing_into_a_block_leaves_the_traffic_alone(tmp_path):
    traffic = open_world(str(save(tmp_path / "traffic.npz")))
    traffic.block(0, 0).requests.arm_features[:] = 0
    assert np.array_equal(traffic.block(0, 0).requests.arm_features, np.float32(CONTEXTS[:BLOCK]))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"contexts": with_value(CONTEXTS, (7, 1, 2), np.nan)}, "contexts[7, 1, 2] is NaN"),
        ({"rewards": with_value(REWARDS, (9, 0), np.nan)}, "rewards[9, 0] is NaN"),
        ({"rewards": with_value(REWARDS, (9, 0), np.inf)}, "rewards[9, 0] is inf"),
        ({"contexts": with_value(CONTEXTS, (0, 0, 0), 1e300)}, "contexts[0, 0, 0] is 1e+300"),
        ({"rewards": REWARDS[:-1]}, "'rewards' has shape (279, 3)"),
        ({"rewards": REWARDS.T}, "'rewards' has shape (3, 280)"),
        ({"contexts": CONTEXTS[:, 0]}, "'contexts' has shape (280, 4)"),
        ({"contexts": CONTEXTS.astype(object)}, "'contexts' holds object"),
        ({"rewards": None, "Reward": REWARDS}, "did you mean 'Reward'?"),
        ({"feature_names": np.array(["a", "b"])}, "4 different strings"),
        ({"rewards": REWARDS[:, 0]}, "only the chosen arm's reward"),
        ({"rewards": np.where(WAS_CHOSEN, REWARDS, np.nan)}, "only the chosen arm's reward"),
        ({"rewards": REWARDS * WAS_CHOSEN, "actions": CHOSEN}, "only the chosen arm's reward"),
    ],
)
def test_bad_traffic_is_refused_by_name(changes, words, refusal, tmp_path):
    assert words in refusal(save(tmp_path / "traffic.npz", **changes))


def test_a_truncated_archive_is_refused(refusal, tmp_path):
    path = save(tmp_path / "traffic.npz")
    path.write_bytes(path.read_bytes()[:1000])
    assert "damaged" in refusal(path)


@pytest.mark.parametrize(
    ("shape", "words"),
    [
        ((10**9, 10, 20), "limit on rounds"),
        ((10, 10**6, 20), "limit on arms"),
        ((10, 10, 10**9), "limit on features"),
        ((10**6, 200, 1000), "the limit is 250,000,000"),
    ],
)
def test_limits_are_judged_from_the_headers_alone(shape, words, refusal, tmp_path):
    # The arrays have headers and no data, so reading any of it would give another message.
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        for name, size in {"contexts": shape, "rewards": shape[:2]}.items():
            with archive.open(f"{name}.npy", "w") as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": size}
                np.lib.format.write_array_header_1_0(member, header)
    assert words in refusal(tmp_path / "huge.npz")


OFFERED = np.arange(3) < RANDOM.integers(1, 4, size=(BLOCK + 30, 1))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"shared": np.zeros((279, 2))}, "'shared' has shape (279, 2)"),
        ({"shared": np.zeros(280)}, "'shared' has shape (280,), not (rounds, features)"),
        ({"shared": with_value(np.zeros((280, 2)), (4, 1), np.nan)}, "shared[4, 1] is NaN"),
        ({"ids": np.arange(4)}, "'ids' has shape (4,), but 280 rounds of 3 arms need"),
        ({"ids": with_value(np.zeros((280, 3)), (2, 1), 0.5)}, "ids[2, 1] is 0.5"),
        ({"ids": np.array(list("abc"), object)}, "'ids' must hold integers or strings"),
        ({"mask": OFFERED[:, :2]}, "'mask' has shape (280, 2)"),
        ({"available": with_value(OFFERED, 17, 0)}, "available[17] has no arm on offer"),
        ({"available": with_value(OFFERED, (3, 1), 2)}, "available[3, 1] is 2"),
        ({"available": OFFERED, "mask": OFFERED}, "both 'available' and 'mask'"),
        (
            {"rewards": None, "probabilities": with_value(REWARDS, (5, 2), 1.5)},
            "probabilities[5, 2] is 1.5, outside 0 to 1",
        ),
    ],
)
def test_a_bad_description_of_the_arms_is_refused_by_array_and_index(
    changes, words, refusal, tmp_path
):
    assert words in refusal(save(tmp_path / "traffic.npz", **changes))


def test_values_off_offer_change_nothing_in_a_file_or_in_memory(tmp_path):
    def arrays(filler):
        contexts = np.where(OFFERED[..., None], CONTEXTS, filler)
        ids = np.where(OFFERED, [5, 6, 7], filler)
        rewards = np.where(OFFERED, REWARDS, filler)
        return {"contexts": contexts, "rewards": rewards, "ids": ids, "mask": OFFERED}

    mine = arrays(np.nan)
    in_memory = open_world(mine)
    assert in_memory.checksum == open_world(str(save(tmp_path / "t.npz", **arrays(9)))).checksum
    assert in_memory.items.tolist() == [5, 6, 7]
    np.testing.assert_equal(mine, arrays(np.nan))


@pytest.mark.parametrize(
    ("options", "shared"), [("", (1, 3)), (",shared=none", ()), (",shared=x3", (3,))]
)
def test_a_feature_that_all_arms_have_alike_is_shared_unless_the_user_says_otherwise(
    options, shared, tmp_path
):
    contexts = np.where([0, 1, 1, 1], CONTEXTS[:, :1], CONTEXTS)
    contexts[-1, 2, 2] += 1
    traffic = open_world(f"{save(tmp_path / 'traffic.npz', contexts=contexts)}{options}")
    assert traffic.layout.shared == shared
    assert any(",shared=none" in note for note in traffic.notes) == (not options)
    assert np.array_equal(
        traffic.schema.contexts(traffic.payoffs(0, 0, 280).requests), np.float32(contexts)
    )


@pytest.mark.parametrize(
    ("options", "groups"),
    [
        ("", [((1, 2, 3), False), ((4, 5), False), ((6, 7), True)]),
        ("one_hot=none", []),
        ("one_hot=flag:b?", [((0,), True), ((4, 5), False)]),
    ],
)
def test_one_hot_groups_are_found_by_their_values_or_their_names(options, groups):
    random = np.random.default_rng(1)
    flag, a, b, c = (np.eye(size)[random.integers(size, size=280)] for size in (2, 3, 2, 3))
    traffic = {
        "shared": np.hstack([flag[:, :1], a, b, c[:, 1:]]),
        "rewards": REWARDS,
        "feature_names": ["flag", "a0", "a1", "a2", "b0", "b1", "c=x", "c=y"],
    }
    assert list(open_world(traffic | {"options": options}).layout.one_hot) == groups
