"""Models of other packages follow eager PyTorch. `--all-models` runs all, with YOLO if it is installed."""

import copy
import types

import lightning
import pytest
import segmentation_models_pytorch
import timm_exports
import torch
import torch.nn.functional as F
import torchvision
from reelgrad.pytorch import backend, report

QUICK = "mobilenetv3_small_050", "unet"


@pytest.fixture(autouse=True)
def _fresh_compiler(request):
    name = request.node.callspec.id if hasattr(request.node, "callspec") else None
    if name not in (None, *QUICK) and not request.config.getoption("--all-models"):
        pytest.skip("needs --all-models")
    torch.compiler.reset()
    before = len(report().splitlines())
    yield
    assert any("reelgrad" in line and "conv2d" in line for line in report().splitlines()[before:])


def timm_case(name):
    x, labels = torch.randn(4, 3, 64, 64), torch.randint(10, (4,))
    return timm_exports.build(name, perturbed=True), lambda call: F.cross_entropy(call(x), labels)


def unet():
    model = segmentation_models_pytorch.Unet("resnet18", encoder_weights=None, classes=3)
    x, masks = torch.randn(4, 3, 64, 64), torch.randint(3, (4, 64, 64))
    return model, lambda call: F.cross_entropy(call(x), masks)


def faster_rcnn():
    model = torchvision.models.detection.fasterrcnn_resnet50_fpn(
        weights=None,
        weights_backbone=None,
        num_classes=3,
        min_size=96,
        max_size=128,
        box_batch_size_per_image=32,
    )
    pictures, box = [torch.rand(3, 96, 128), torch.rand(3, 90, 100)], torch.tensor([[10.0, 20, 60, 70]])

    targets = [{"boxes": box, "labels": torch.tensor([1])} for _ in pictures]
    return model, lambda call: sum(call(pictures, targets).values())


def yolo():
    model = pytest.importorskip("ultralytics.nn.tasks").DetectionModel("yolov8n.yaml", nc=3, verbose=False)
    model.args = types.SimpleNamespace(box=7.5, cls=0.5, dfl=1.5)
    batch = {
        "img": torch.rand(4, 3, 96, 96),
        "batch_idx": torch.arange(4.0),
        "cls": torch.ones(4, 1),
        "bboxes": torch.rand(4, 4) * 0.2 + 0.4,
    }
    return model, lambda call: call(batch)[0].sum()


CASES = {name: lambda name=name: timm_case(name) for name in timm_exports.FAMILIES}
CASES |= {case.__name__: case for case in (unet, faster_rcnn, yolo)}


def step(model, loss_of, wrap=lambda model: model):
    """Gives the loss, the gradients and the buffers."""
    twin = copy.deepcopy(model).train()
    call = wrap(twin)
    torch.manual_seed(0)
    (loss := loss_of(call)).backward()
    gradients = torch.cat([p.grad.flatten() for p in twin.parameters() if p.grad is not None])
    return loss.detach(), gradients, torch.cat([b.flatten() for b in (torch.ones(1), *twin.buffers())])


def rounded_otherwise(model):
    for parameter in model.to(memory_format=torch.channels_last).parameters():
        parameter.data = parameter.data.nextafter(torch.randn_like(parameter))
    return model


@pytest.mark.parametrize("name", CASES)
def test_loss_and_gradients(name, monkeypatch, tmp_path):
    """Rounding tips the odd ReLU of a deep network, and PyTorch itself shows how much that can matter.

    It happens with some batches, whereas a wrong gradient shows with all.
    """
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    for seed in range(4):
        torch.manual_seed(seed)
        case = CASES[name]()
        ours = step(*case, lambda model: torch.compile(model, backend=backend))
        sides = zip(ours, step(*case), step(*case, rounded_otherwise), strict=True)
        errors = [[((x - theirs).norm() / theirs.norm()).item() for x in (a, b)] for a, theirs, b in sides]
        if all(error <= 1e-3 + 3 * noise for error, noise in errors):
            return
    pytest.fail(f"the loss, the gradients or the buffers differ with every seed: {errors}")


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        layers = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.SiLU(), torch.nn.Dropout()
        self.net = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(288, 2))

    def training_step(self, batch, index):
        loss = F.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05, momentum=0.9)


@pytest.mark.filterwarnings("ignore")
def test_a_lightning_fit(tmp_path):
    data = torch.utils.data.TensorDataset(torch.randn(20, 3, 8, 8), torch.randint(2, (20,)))
    states = []
    for wrap in (lambda model: torch.compile(model, backend=backend)), (lambda model: model):
        torch.manual_seed(0)
        model = Classifier()
        trainer = lightning.Trainer(
            max_epochs=2, default_root_dir=tmp_path, logger=False, enable_progress_bar=False
        )
        model.net = wrap(model.net)
        trainer.fit(model, torch.utils.data.DataLoader(data, batch_size=8, shuffle=True))
        states.append(list(model.state_dict().values()))
    torch.testing.assert_close(*states, rtol=1e-4, atol=1e-5)
