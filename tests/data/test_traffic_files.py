import zipfile

import numpy as np
import pytest

from mithridate.bandits.environments import BLOCK, open_environment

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
    traffic = open_environment(str(path))
    assert (traffic.max_rounds, traffic.n_arms, traffic.feature_names) == (280, 3, tuple("abcd"))
    blocks = [traffic.block(seed=5, index=0), traffic.block(seed=9, index=1)]
    assert np.array_equal(np.concatenate([b.contexts for b in blocks]), np.float32(CONTEXTS))
    assert np.array_equal(np.concatenate([b.rewards for b in blocks]), REWARDS)
    assert any("seeds vary only the learner" in note for note in traffic.notes)


def test_writing_into_a_block_leaves_the_traffic_alone(tmp_path):
    traffic = open_environment(str(save(tmp_path / "traffic.npz")))
    traffic.block(0, 0).contexts[:] = 0
    assert np.array_equal(traffic.block(0, 0).contexts, np.float32(CONTEXTS[:BLOCK]))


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
