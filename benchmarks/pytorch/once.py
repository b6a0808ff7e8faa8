"""PyTorch's side of the cold start, with no JAX loaded: once NETWORK VIDEO."""

import sys

import av
import numpy as np
import torch

from benchmarks.pytorch.attacks import Attacker

if __name__ == "__main__":
    network = torch.load(sys.argv[1], weights_only=False)  # the benchmark has just written it
    with av.open(sys.argv[2]) as video:
        frames = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])
    clips = torch.tensor(frames[None], device=network.mean.device).permute(0, 4, 1, 2, 3) / 255
    labels = network(clips).argmax(1)
    print(Attacker(network, network, labels).mog_pgd(clips, 8).argmax().item())
