"""`save` and `load` with the files of `torch.save`."""

import argparse
import collections
import contextlib
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import reelgrad as rg
import safetensors.torch
import torch
from comparing import assert_same

LAYOUTS = pytest.mark.parametrize("zipped", [True, False])


def checkpoint():
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3))
    adam = torch.optim.Adam(model.to(memory_format=torch.channels_last).parameters())
    model(torch.randn(2, 2, 3, 3)).square().sum().backward()
    adam.step()
    base = torch.arange(12.0)
    return {
        "model": model.state_dict(),
        "adam": adam.state_dict(),
        "schedule": torch.optim.lr_scheduler.MultiStepLR(adam, [2, 5]).state_dict(),
        "views": [base[2:], base.view(3, 4).t(), base[:1].expand(3), base[:0], model[0].weight],
        "types": [torch.tensor([0, 3]).to(getattr(torch, t)) for t in ("bool", "uint8", "int32", "float64")],
        "plain": (None, True, -(2**70), 0.1, "é"),
    }


def assert_alike(ours, theirs):
    if isinstance(theirs, torch.Tensor):
        assert_same(ours, theirs, tolerance=1e-30)
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        assert_alike(list(ours.values()), list(theirs.values()))
    elif isinstance(theirs, list | tuple):
        assert type(ours) is type(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    else:
        assert (type(ours), ours) == (type(theirs), theirs)


@LAYOUTS
def test_a_checkpoint_goes_both_ways(zipped, tmp_path):
    torch.save(theirs := checkpoint(), tmp_path / "a.bin", _use_new_zipfile_serialization=zipped)
    assert_alike(ours := rg.load(tmp_path / "a.bin"), theirs)
    assert isinstance(ours["views"][-1], rg.nn.Parameter)
    rg.save(ours, tmp_path / "new/b.pth")
    for mmap in False, True:
        assert_alike(torch.load(tmp_path / "new/b.pth", weights_only=True, mmap=mmap), theirs)
    assert torch.load(tmp_path / "new/b.pth", mmap=True)["model"]["0.bias"].data_ptr() % 64 == 0
    ours["views"][0][0] = -1
    assert ours["views"][1][2, 0] == -1


def test_the_notes_of_a_checkpoint(tmp_path):
    notes = [torch.__version__, np.float32(0.5), np.int64(3), argparse.Namespace(lr=1), b"", b"\xff", {1}]
    torch.save([*notes, torch.float16, torch.device("cuda:1")], tmp_path / "a")
    assert rg.load(tmp_path / "a") == [*notes, "float16", "cuda:1"]


def test_narrow_types_load_as_they_do_from_safetensors(tmp_path):
    types = torch.float16, torch.bfloat16, torch.int16, torch.int8
    tensors = {str(dtype): torch.tensor([-1.5, 100]).to(dtype) for dtype in types}
    torch.save(tensors, tmp_path / "a")
    safetensors.torch.save_file(tensors, tmp_path / "b")
    for name, expected in rg.load(tmp_path / "b").items():
        assert_same(rg.load(tmp_path / "a")[name], expected)


def test_safetensors_under_pytorchs_names_still_open(tmp_path):
    rg.save({"a": [rg.ones(1), 2]}, tmp_path / "a")
    assert repr(rg.load((tmp_path / "a").rename(tmp_path / "a.pth"))) == "{'a': [tensor([1.]), 2]}"


def test_a_refused_save_keeps_the_old_file(tmp_path):
    rg.save([1], tmp_path / "a.pt")
    with pytest.raises(TypeError, match="state_dict"):
        rg.save([rg.nn.ReLU()], tmp_path / "a.pt")
    with pytest.raises(rg.FileError, match="below"):
        rg.save([1], tmp_path / "a.pt/below.pt")
    assert rg.load(tmp_path / "a.pt") == [1] and os.listdir(tmp_path) == ["a.pt"]


@LAYOUTS
def test_no_code_runs(zipped, tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for value, name in (Maker(), "mkdir"), (torch.nn.ReLU(), "ReLU"):
        torch.save(value, tmp_path / "a", _use_new_zipfile_serialization=zipped)
        with pytest.raises(rg.FileError, match=f"{name}.*state_dict"):
            rg.load(tmp_path / "a")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda p: p.replace(b"K\x07t", b"J\xff\xff\xff\x7ft"), "exceed its size"),
        (lambda p: p.replace(b"K\x07\x85", b"K\x08\x85"), "exceeds its storage"),
        (lambda _: b"\x80\2)" + b"\x85" * 10**6 + b".", "nested"),
        (lambda _: b"\x80\2Nr\xff\xff\xff\x7f.", "damaged"),
        (lambda _: pickle.dumps(collections.deque(), 2), "deque"),
    ],
)
def test_sizes_are_checked_first(change, cause, tmp_path):
    torch.save(torch.ones(7), tmp_path / "a")
    with zipfile.ZipFile(tmp_path / "a") as good, zipfile.ZipFile(tmp_path / "b", "w") as bad:
        for name in good.namelist():
            bad.writestr(name, change(good.read(name)) if name.endswith(".pkl") else good.read(name))
    with pytest.raises(rg.FileError, match=cause):
        rg.load(tmp_path / "b")


@LAYOUTS
def test_damage_gives_a_file_error_or_a_result(zipped, tmp_path, rng):
    torch.save(checkpoint(), tmp_path / "a", _use_new_zipfile_serialization=zipped)
    content = (tmp_path / "a").read_bytes()
    for at in rng.integers(len(content), size=150):
        (tmp_path / "b").write_bytes(content[:at])
        with pytest.raises(rg.FileError):
            rg.load(tmp_path / "b")
        (tmp_path / "b").write_bytes(content[:at] + rng.bytes(1) + content[at + 1 :])
        with contextlib.suppress(rg.FileError):
            rg.load(tmp_path / "b")


@LAYOUTS
def test_the_conversion_that_the_library_advises_works(zipped, tmp_path):
    path, tied = tmp_path / "it's $(a).pth", torch.randn(2, 3).t()
    torch.save(
        {"epoch": 1, "state_dict": {"a": tied, "b": tied}}, path, _use_new_zipfile_serialization=zipped
    )
    with pytest.raises(rg.FileError, match=r"torch\.save") as refusal:
        rg._C.load(bytes(path))
    environment = os.environ | {"PATH": str(Path(sys.executable).parent)}
    subprocess.run(str(refusal.value).splitlines()[-1], shell=True, check=True, env=environment)
    assert_same(rg.load(f"{path}.safetensors")["b"], tied)
