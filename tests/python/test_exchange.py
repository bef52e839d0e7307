"""Making tensors, sharing memory with NumPy and DLPack, and files."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import reelgrad as rg
import safetensors.torch
import torch
from comparing import assert_same

DTYPES = ["float32", "float64", "int64", "int32", "uint8", "bool"]


@pytest.mark.parametrize(
    "text",
    """
tensor([1, 2]); tensor([[0.5], [2]]); tensor(True); tensor([]); tensor(np.ones(2)); tensor(np.float64(2))
tensor([1, 2], dtype=t.double); tensor([t.tensor(1.0), t.tensor(2.0)]); tensor([2**62 + 1])
as_tensor(np.arange(3), dtype=t.float); Tensor([1, 2]); Tensor(2, 3).zero_(); zeros(2, 0)
ones((2, 3), dtype=t.long); ones(2, dtype=t.bool); full((2,), 7); full([2], 0.5); arange(5)
arange(2, 11, 3); arange(1, 0, -0.25); linspace(-1, 2, 7); eye(2, 3); zeros(size=(1, 2))
ones_like(t.arange(3)); full_like(t.ones(2), 3); ones(2).double().new_zeros(3); randperm(9).sort().values
arange(4) / 2; LongTensor([1, 2]); FloatTensor(2, 3).fill_(1); IntTensor([[3]]); BoolTensor([0, 2])
ones(2).type(t.LongTensor); ones(2).type("torch.DoubleTensor"); ones(2).int() * 3; full((2,), 2**62 + 1)
ones(2).long().new([4, 5]); zeros(2, pin_memory=False, layout=t.strided); ones(2).long().fill_(2**62 + 1)
meshgrid(t.arange(2), t.arange(3), indexing="xy")[0]
""".strip()
    .replace("\n", "; ")
    .split("; "),
)
def test_factories(text):
    assert_same(*(eval(f"t.{text}", {"t": t, "np": np}) for t in (rg, torch)))


@pytest.mark.parametrize(
    "text",
    [
        "x[1] = 7",
        "x[:, ::2] = x[:, 1::2]",
        "x[x > 5] = 0",
        "x[[2, 0], 1:] = t.ones(3)",
        "x[0] += 1",
        "x[:, x[0] > 1] = t.ones(1, 1, 2)",
        "x[[1], [0, 3]] = t.tensor([5.0, 6])",
        "x.index_put_((t.tensor([0, 0]),), t.ones(4), accumulate=True)",
        "x.scatter_(1, t.tensor([[1], [3]]), -1.0)",
        "x //= 2; x %= 3",
        "x[:, [1, 3]] *= 2",
        "x.view(-1).clamp_(2, 4)",
        "x.data.copy_(x[0] * 2)",
    ],
)
def test_assignment(text):
    arrays = [np.arange(12, dtype="float32").reshape(3, 4) for _ in range(2)]
    for t, array in zip((rg, torch), arrays, strict=True):
        exec(text, {"t": t, "x": t.from_numpy(array)})
    assert_same(*arrays)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", [np.s_[:], np.s_[1:, ::2], np.s_[0, 1, ...]])
def test_no_copy_in_any_direction(dtype, view):
    array = np.arange(12).reshape(4, 3).astype(dtype).T[view]
    for tensor in (
        rg.from_numpy(array),
        rg.as_tensor(array),
        rg.from_dlpack(torch.from_numpy(array)),
        rg.from_dlpack(torch.to_dlpack(torch.from_numpy(array))),
    ):
        assert tensor.dtype == getattr(rg, dtype)
        for back in (
            tensor.numpy(),
            np.asarray(tensor),
            np.from_dlpack(tensor),
            torch.from_dlpack(tensor).numpy(),
        ):
            assert back.ctypes.data == array.ctypes.data
            assert_same(back, array)
    assert not np.shares_memory(rg.tensor(array).numpy(), array)
    assert not np.shares_memory(np.array(rg.from_numpy(array)), array)


def test_each_side_keeps_the_memory_alive_and_no_longer():
    array = np.arange(4.0)
    alive, view = weakref.ref(array), rg.from_numpy(array)[2:]
    del array
    assert alive() is not None and view.tolist() == [2, 3]
    del view
    assert alive() is None

    gc.collect()
    before, tensor = rg.memory_allocated(), rg.ones(1000)
    array = tensor.numpy()
    tensor.data = rg.zeros(1000)
    del tensor
    assert rg.zeros(1000).sum() == 0 and array.sum() == 1000
    del array
    assert rg.memory_allocated() == before


def test_read_only_memory_is_never_written(tmp_path):
    np.save(tmp_path / "a.npy", np.ones(3))
    for array in np.load(tmp_path / "a.npy", mmap_mode="r"), np.broadcast_to(1.0, 3):
        for convert in rg.from_numpy, rg.from_dlpack, rg.as_tensor:
            assert convert(array).add_(1).tolist() == [2, 2, 2] and array.sum() == 3


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.arange(3.0)[::-1], "negative strides"),
        (np.arange(3.0).astype(np.dtype("f8").newbyteorder()), "byte order"),
        (np.zeros(17, "u1")[1:].view("f8"), "misaligned"),
        (np.ones(3, "f8,f4")["f0"], "misaligned"),
    ],
)
def test_arrays_that_can_only_be_copied(array, message):
    with pytest.raises(ValueError, match=message):
        rg.from_numpy(array)
    assert rg.tensor(array).tolist() == rg.as_tensor(array).tolist() == array.tolist()


@pytest.mark.parametrize("dtype", ["int16", "float16", "uint64"])
def test_other_dtypes_need_a_conversion(dtype):
    for convert in rg.from_numpy, rg.tensor, lambda array: rg.from_dlpack(torch.from_numpy(array)):
        with pytest.raises(TypeError, match="float32, float64"):
            convert(np.ones(2, dtype))
    assert rg.tensor(np.ones(2, dtype), dtype=rg.long).tolist() == [1, 1]


def test_printing_pickling_and_numbers():
    assert repr(rg.tensor([0.5, 2], requires_grad=True)) == "tensor([0.5, 2.0], requires_grad=True)"
    assert f"{rg.tensor(0.25):.1e} {rg.tensor([1]) > 0}" == "2.5e-01 tensor([ True])"
    assert [5, 6][rg.tensor(1)] == 6 and (rg.tensor(1) > 0).item() is True and 2 in rg.arange(3)
    for original in rg.nn.Parameter(rg.randn(2, 3).T), rg.arange(3) > 0:
        for twin in copy.deepcopy(original), pickle.loads(pickle.dumps(original)):
            assert (type(twin), twin.requires_grad) == (type(original), original.requires_grad)
            assert twin.data_ptr() != original.data_ptr()
            assert_same(twin, original)
    assert pickle.loads(pickle.dumps(rg.bool)) is rg.bool


def test_a_checkpoint_keeps_its_structure(tmp_path):
    checkpoint = {
        "a.b": rg.ones(2),
        "a": {"b": rg.arange(2) > 0, 3: (None, "é", [1.5, float("inf")])},
        "epoch": 4,
    }
    for value in checkpoint, rg.ones(1), [], {}:
        for name in "é.safetensors", "é.pt":
            rg.save(value, tmp_path / name)
            assert repr(rg.load(tmp_path / name, map_location="cpu")) == repr(value)


@pytest.mark.parametrize("dtype", DTYPES)
def test_files_keep_each_dtype_both_ways_with_pytorch(dtype, tmp_path):
    array, path = np.array([[0, 1], [100, 0]]).astype(dtype), tmp_path / "a.safetensors"
    rg.save({"x": rg.tensor(array)}, path)
    assert_same(safetensors.torch.load_file(path)["x"], array)
    assert_same(rg.load(path)["x"], array)
    safetensors.torch.save_file({"x": torch.tensor(array)}, path)
    assert_same(rg.load(path)["x"], array)


def test_a_mask_that_version_0_1_saved_as_bytes_is_bool(tmp_path):
    root = '{"dict": [["m", {"list": [{"mask": "m"}]}], ["mask", {"tensor": "b"}]]}'
    structure = f'{{"version": 1, "root": {root}}}'
    tensors = {name: torch.tensor([1, 0]).byte() for name in "mb"}
    safetensors.torch.save_file(tensors, tmp_path / "a", {"reelgrad.structure": structure})
    loaded = rg.load(tmp_path / "a")
    assert (~loaded["m"][0]).tolist() == [False, True] and loaded["mask"].dtype is rg.uint8


def test_truth_values_that_are_255_count_as_1():
    array = np.array([0, 255], "uint8").view(bool)  # as Pillow gives a picture of mode "1"
    assert rg.tensor(array).sum().item() == rg.tensor(array, dtype=rg.float).sum().item() == 1


def test_bad_files(tmp_path):
    with pytest.raises(FileNotFoundError):
        rg.load(tmp_path / "none")
    with pytest.raises(TypeError, match="state_dict"):
        rg.save(rg.nn.ReLU(), tmp_path / "model")
