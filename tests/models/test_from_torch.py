"""PyTorch modules under attack. All these tests need torch, whose import alone takes seconds."""

import subprocess
import sys
import weakref

import jax
import numpy as np
import pytest

import sva_jax as sva
from sva_jax.runs.identity import describe_model
from tests import toys
from tests.toys import KEY, relative_error

pytestmark = pytest.mark.slow


def perceptron(torch, before=lambda clips: clips, after=lambda logits: logits):
    """`toys.perceptron` as a module. It notes each call's batch size and gradient mode."""

    class Perceptron(torch.nn.Module):
        def __init__(self):
            super().__init__()
            arrays = (torch.tensor(np.asarray(x)) for x in toys.perceptron().params)
            self.weights, self.dropout = torch.nn.ParameterList(arrays), torch.nn.Dropout()
            self.calls = []

        def forward(self, clips):
            self.calls.append((len(clips), torch.is_grad_enabled()))
            hidden = torch.tanh(before(clips).movedim(1, -1).flatten(1) @ self.weights[0])
            return after(self.dropout(hidden) @ self.weights[1])

    return Perceptron()


def attack(model, method="auto", **options):
    clips = toys.clips(dtype=np.uint8)
    labels, options = toys.perceptron()(clips).argmax(-1), {"eps": 8 / 255, **options}
    return sva.search_and_attack(model, clips, labels, KEY, num_frames=2, method=method, **options)


@pytest.mark.parametrize("method", ["auto", "fri+fgsm"])
def test_a_module_is_attacked_as_its_jax_twin_and_left_as_it_was(torch, method):
    module = perceptron(torch, after=lambda logits: {"logits": logits})
    ours, theirs = (
        attack(toys.perceptron(), method),
        attack(sva.from_torch(module, mean=0.5), method),
    )
    assert (ours.frames == theirs.frames).all() and (ours.status == theirs.status).all()
    assert relative_error(theirs.logits, ours.logits) < 1e-3
    assert module.training and module.dropout.training and module.weights[0].grad is None


def test_trials_are_batched_and_only_a_gradient_keeps_a_graph(torch):
    outputs = []
    module = perceptron(torch, after=lambda logits: outputs.append(weakref.ref(logits)) or logits)
    model, clips = sva.from_torch(module), torch.tensor(toys.clips(batch=1))
    sva.fri_scores(model, clips, torch.tensor([0]), KEY, method="fgsm")
    assert module.calls[1:] == [(1, True), (3, False), (3, False)]
    module.calls.clear()
    jax.jit(lambda clip: jax.vjp(model.forward, clip)[0])(clips[0].numpy()).block_until_ready()
    assert module.calls == [(1, False)]
    assert not any(output() is not None for output in outputs)


def test_a_gradient_whose_graph_is_gone_is_made_again(torch):
    clip, model = toys.clips()[0], sva.from_torch(perceptron(torch), mean=0.5)
    ours, theirs = (jax.jit(jax.jacrev(one.forward))(clip) for one in (toys.perceptron(), model))
    assert relative_error(theirs, ours) < 1e-4


def test_an_exception_in_the_middle_of_an_attack_is_raised_as_itself(torch):
    error = KeyError("the module's own")

    def failing(clips):
        if len(module.calls) == 4:
            raise error
        return clips

    model = sva.from_torch(module := perceptron(torch, failing), mean=0.5)
    with pytest.raises(KeyError) as caught:
        attack(model)
    assert caught.value is error and module.training
    assert (attack(model).status == sva.Status.OK).all()


@pytest.mark.parametrize("hide", ["round", "detach"])
def test_a_hidden_gradient_is_never_called_robust(torch, hide):
    hidden = (lambda x: (x * 255).round() / 255) if hide == "round" else torch.Tensor.detach
    model = sva.from_torch(perceptron(torch, hidden), mean=0.5)
    result = attack(model, sva.Auto(effort=4, queries=200), eps=32 / 255)
    assert result.success.any() and (result.queries > 0).all()
    assert (result.success | (result.status != sva.Status.OK)).all()


def test_a_softmax_inside_does_not_blunt_the_attack(torch):
    module = perceptron(torch, after=lambda logits: logits.softmax(-1))
    ours, theirs = attack(toys.perceptron()), attack(sva.from_torch(module, mean=0.5))
    assert ours.success.any() and (theirs.success >= ours.success).all()


def test_a_gradient_that_points_the_wrong_way_is_caught(torch):
    module = perceptron(torch, lambda x: 2 * x.detach() - x)
    result = attack(sva.from_torch(module, mean=0.5), "mog+pgd")
    assert (result.status == sva.Status.HIDDEN_GRADIENT).all()


def test_a_module_runs_in_its_own_dtype_and_its_weights_identify_it(torch):
    spec, module = sva.ClipSpec(num_frames=6, resize=4, crop=4), perceptron(torch).bfloat16()
    model = sva.from_torch(module, mean=0.5, spec=spec, class_names=[*"abcde"])
    assert 1e-4 < relative_error(model(toys.clips()), toys.perceptron()(toys.clips())) < 0.1
    defended = sva.defend(model, sva.BitDepth(4))
    before = describe_model(defended)["weights_sha256"]
    module.weights[0].data[0, 0] += 1
    assert describe_model(defended)["weights_sha256"] != before


def test_a_random_module_must_say_so_and_then_follows_the_key(torch):
    module, clips = perceptron(torch, lambda x: x + torch.randn_like(x)), toys.clips()
    with pytest.raises(ValueError, match="random=True"):
        sva.from_torch(module)(clips)
    model, state = sva.from_torch(module, random=True), torch.get_rng_state()
    first, again, other = (model(clips, jax.random.key(seed)) for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any()
    assert torch.equal(state, torch.get_rng_state())


def test_mistakes_name_their_remedy(torch):
    module = perceptron(torch)
    for call, message in [
        (lambda: attack(module), "from_torch"),
        (lambda: sva.defend(module, sva.BitDepth(4)), "from_torch"),
        (lambda: sva.from_torch(module, layout="BCHW"), "letters"),
        (lambda: sva.from_torch(module, mean=[123, 116, 103]), "by 255"),
        (lambda: sva.from_torch(perceptron(torch, after=tuple))(toys.clips()), "not tuple"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "shape"),
    [("swin3d_t", (4, 32)), ("s3d", (16, 32)), ("mvit_v2_s", (16, 224))],
    ids=["swin3d_t", "s3d", "mvit_v2_s"],
)
def test_torchvisions_models_give_their_own_gradient(torch, name, shape):
    import torchvision

    torch.manual_seed(0)
    module = torchvision.models.get_model(name, num_classes=2).eval()
    module.avgpool = torch.nn.AdaptiveAvgPool3d(1)  # S3D's own needs 224 pixels
    clips = torch.rand(1, shape[0], shape[1], shape[1], 3, requires_grad=True)
    logits = module(clips.movedim(-1, 1).contiguous())
    (gradient,) = torch.autograd.grad(logits[0, 1] - logits[0, 0], clips)
    scores = sva.mog_scores(sva.from_torch(module.train()), clips, [0])
    assert relative_error(scores, gradient.abs().sum((2, 3, 4)).numpy()) < 1e-3


def test_torchvisions_r3d_18_gets_the_frames_of_ours(torch):
    from benchmarks.pytorch.forms import eager_network

    model = sva.load_model("r3d_18", "random")
    clips = np.random.default_rng(0).random((1, 8, 24, 24, 3), np.float32)
    ours, theirs = (
        sva.search_frames(one, clips, [0], KEY, num_frames=3, method="mog+fgsm")
        for one in (model, sva.from_torch(eager_network("r3d_18", model)))
    )
    assert (ours.frames == theirs.frames).all() and relative_error(
        *(x.scores for x in (ours, theirs))
    ) < 1e-2


_LONG_RUN = """
import os, resource
if hasattr(os, "sched_setaffinity"):  # one core is where callbacks are known to hang
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax, torch, sva_jax as sva
jax.config.update("jax_num_cpu_devices", 2)
from sva_jax.engine.sharding import local_shardings

module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 4 * 48 * 48, 2))
clips = jax.device_put(torch.rand(2, 4, 48, 48, 3).numpy(), local_shardings()[1])
model, method = sva.from_torch(module), sva.Method(sva.Uniform(), sva.PGD(steps=1250))
key = jax.random.key(0)
for _ in range(4):
    result = sva.search_and_attack(model, clips, [0, 1], key, num_frames=1, method=method)
    print(result.gradient_passes.sum(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


@pytest.mark.exhaustive
def test_ten_thousand_passes_on_two_devices_neither_hang_nor_leak(torch):
    done = subprocess.run([sys.executable, "-c", _LONG_RUN], capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr
    passes, memory = np.array(done.stdout.split(), int).reshape(4, 2).T
    assert passes.sum() >= 10_000 and memory[-1] < 1.05 * memory[0]
