"""The v1 steps for detection and segmentation must do what v2 does, or their ratio means nothing."""

import subprocess

from support.command import ROOT

COMPARE = """
import torch
from transforms_targets import *

def check(one, other, samples, tolerance):
    for seed in range(6):
        results = []
        for pipeline, sample in zip((one, other), samples):
            torch.manual_seed(seed)
            results.append(pipeline(*sample))
        (image, target), (expected_image, expected) = results
        assert image.shape == expected_image.shape, (seed, image.shape, expected_image.shape)
        assert (image - expected_image).abs().max() <= tolerance, seed
        assert target.keys() == expected.keys()
        for name in target:
            torch.testing.assert_close(target[name], expected[name].as_subclass(torch.Tensor), atol=0.01, rtol=0)
    print("alike")

for kind in ("pil", "tensor"):
    for policy in ("hflip", "lsj", "multiscale", "ssd", "ssdlite"):
        samples = [detection_sample(kind, policy, "cpu", for_v2) for for_v2 in (False, True)]
        check(detection_v1(policy), detection_v2(kind, policy), samples, 2.1 / 255)
    samples = [segmentation_sample(kind, "cpu", for_v2) for for_v2 in (False, True)]
    check(segmentation_v1(), segmentation_v2(kind), samples, 2.1 / 255 / 0.224)
"""


def test_v1_and_v2_give_the_same_results_from_the_same_seeds(torch_python):
    output = subprocess.check_output([torch_python, "-B", "-c", COMPARE], cwd=ROOT / "matrices", text=True)
    assert output.split() == ["alike"] * 12
