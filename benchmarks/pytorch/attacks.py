"""Search-and-Attack in PyTorch: as the authors' loop does it, and as fast as we could make it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

Network = Callable[[Tensor], Tensor]

EPS, STEPS = 2 / 255, 4
# As a share of the loss. After PGD on I3D, PyTorch's own two layouts differ by 2e-4.
_TIE = 2e-4


def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    logits, labels = logits.float(), labels.expand(len(logits))[:, None]
    return logits.scatter(1, labels, -torch.inf).logsumexp(1) - logits.gather(1, labels)[:, 0]


@dataclass(frozen=True)
class Attacker:
    """Attacks clips of shape (B, C, T, H, W) in [0, 1].

    As published, every trial attack runs alone and computes its own gradients. With `shares`,
    FGSM's trials share one gradient, and `batch` trials run at once.
    """

    forward_network: Network
    gradient_network: Network
    labels: Tensor
    shares: bool = True
    batch: int = 1
    random_start: bool = True

    @torch.no_grad()
    def logits(self, clips: Tensor) -> Tensor:
        return self.forward_network(clips)

    def gradient(self, clips: Tensor) -> Tensor:
        clips = clips.detach().requires_grad_()
        loss = log_odds(self.gradient_network(clips), self.labels).sum()
        return torch.autograd.grad(loss, clips)[0]

    def mog(self, clips: Tensor) -> Tensor:
        return self.gradient(clips).abs().sum((1, 3, 4))

    def attack(
        self, clips: Tensor, frames: Tensor, name: str, known: Tensor | None = None
    ) -> Tensor:
        """Attacks frames (B, N). FGSM uses the clips' gradient if it is `known`."""
        index = torch.arange(len(clips), device=clips.device)[:, None], slice(None), frames
        clean, attacked = clips[index], clips.clone()
        if name == "fgsm":
            gradient = self.gradient(clips) if known is None else known.expand_as(clips)
            attacked[index] = (clean + EPS * gradient[index].sign()).clamp(0, 1)
            return attacked
        low, high = (clean - EPS).clamp(min=0), (clean + EPS).clamp(max=1)
        if self.random_start:
            attacked[index] = (clean + torch.empty_like(clean).uniform_(-EPS, EPS)).clamp(0, 1)
        for _ in range(STEPS):
            step = EPS / STEPS * self.gradient(attacked)[index].sign()
            attacked[index] = (attacked[index] + step).clamp(low, high)
        return attacked

    def mog_pgd(self, clips: Tensor, count: int) -> Tensor:
        """The logits after `mog+pgd`."""
        return self.logits(self.attack(clips, self.mog(clips).topk(count).indices, "pgd"))

    def shared_gradient(self, clip: Tensor, name: str) -> Tensor | None:
        return self.gradient(clip) if self.shares and name == "fgsm" else None

    def trials(
        self, clip: Tensor, frames: Sequence[int], name: str, known: Tensor | None
    ) -> Tensor:
        """One clip's loss after attacking each of these frames alone."""
        losses = []
        for chunk in torch.tensor(frames, device=clip.device).split(self.batch):
            copies = torch.cat([clip] * len(chunk))
            logits = self.logits(self.attack(copies, chunk[:, None], name, known))
            losses.append(log_odds(logits, self.labels))
        return torch.cat(losses)

    def greedy_fri(self, clip: Tensor, in_ties: list[int], name: str) -> tuple[list[int], Tensor]:
        """One clip's frames, and its logits after the attack. `in_ties` has a frame a round."""
        chosen: list[int] = []
        working = clip
        clean_gradient = self.shared_gradient(clip, name)
        for preferred in in_ties:
            known = self.shared_gradient(working, name) if chosen else clean_gradient
            unused = [frame for frame in range(clip.shape[2]) if frame not in chosen]
            losses = self.trials(working, unused, name, known)
            losses += _TIE * losses.max().abs() * (losses.new_tensor(unused) == preferred)
            chosen.append(unused[int(losses.argmax())])
            frames = torch.tensor([chosen], device=clip.device)
            working = self.attack(clip, frames, name, clean_gradient)
        return chosen, self.logits(working)
