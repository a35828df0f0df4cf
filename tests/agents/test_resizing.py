"""Our grey conversion and resizing, against OpenCV on x86, which made the released states."""

import hashlib
import platform

import cv2
import numpy as np
import pytest

from agents import find_game
from agents.games.resizing import grey, shrink_bilinear, shrink_by_area
from agents.play import at_random, play

on_x86 = pytest.mark.skipif(
    platform.machine().lower() not in ("x86_64", "amd64"), reason="OpenCV rounds otherwise here"
)
SHRINKS = {cv2.INTER_AREA: shrink_by_area, cv2.INTER_LINEAR: shrink_bilinear}


def noise(*shape):
    return np.random.RandomState(0).randint(0, 256, shape, np.uint8)


@on_x86
def test_every_colour_has_opencvs_grey():
    colours = np.moveaxis(np.indices((256, 256, 256), np.uint8), 0, -1)
    for screen in colours:
        screen = np.ascontiguousarray(screen)
        assert np.array_equal(grey(screen), cv2.cvtColor(screen, cv2.COLOR_RGB2GRAY))


@on_x86
@pytest.mark.parametrize("game", ["seaquest", "mspacman", "enduro", "mario"])
def test_real_screens_shrink_to_opencvs_bytes(game):
    if game == "mario":
        pytest.importorskip("gym_super_mario_bros")
    method = cv2.INTER_LINEAR if game == "mario" else cv2.INTER_AREA
    for step in play(find_game(game), at_random(7, 0), seed=0, max_steps=30, screens=True):
        theirs = cv2.cvtColor(step.screen, cv2.COLOR_RGB2GRAY)
        theirs = cv2.resize(theirs, (84, 84), interpolation=method)
        np.testing.assert_array_equal(SHRINKS[method](grey(step.screen)), theirs)


@on_x86
@pytest.mark.parametrize(
    ("method", "size"),
    [(cv2.INTER_AREA, (height, 160)) for height in (210, 214, 230, 250)]
    + [(cv2.INTER_LINEAR, (240, 256))],
)
def test_noise_of_every_screen_size_shrinks_to_opencvs_bytes(method, size):
    for frame in noise(40, *size):
        theirs = cv2.resize(frame, (84, 84), interpolation=method)
        np.testing.assert_array_equal(SHRINKS[method](frame), theirs)


@pytest.mark.parametrize(
    ("shrink", "size", "by_opencv_on_x86"),
    [
        (shrink_by_area, (210, 160), "62971cb4b4d9667f"),
        (shrink_bilinear, (240, 256), "47b11bbee3f5b366"),
    ],
)
def test_every_cpu_gives_the_bytes_of_x86(shrink, size, by_opencv_on_x86):
    frames = np.stack([shrink(grey(screen)) for screen in noise(20, *size, 3)])
    assert hashlib.sha256(frames).hexdigest()[:16] == by_opencv_on_x86


def test_states_do_not_depend_on_opencv(monkeypatch):
    monkeypatch.delattr(cv2, "resize")
    monkeypatch.delattr(cv2, "cvtColor")
    assert find_game("seaquest").make().reset(seed=0)[0].any()
