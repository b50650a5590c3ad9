import base64
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from cntk.io import Base64ImageDeserializer, DataError, ImageDeserializer, MinibatchSource, StreamDef, transforms

RGB = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
BGR = RGB[..., ::-1].transpose(2, 0, 1)
MEAN = (
    "<opencv_storage><Channel>3</Channel><Row>6</Row><Col>8</Col>"
    f"<MeanImg><data>{'1 2 3 ' * 48}</data></MeanImg></opencv_storage>"
)


@pytest.fixture(autouse=True)
def files(in_empty_folder):
    Image.fromarray(RGB).save("a.png")
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write("a.png", "in/a.png")
    Path("map.txt").write_text("a.png\t1\n")
    Path("base64.txt").write_bytes(b"7\t1\t" + base64.b64encode(Path("a.png").read_bytes()) + b"\r\n")
    Path("mean.xml").write_text(MEAN)


def images(*steps, kind=ImageDeserializer, path="map.txt", **options):
    return kind(path, {"x": StreamDef("image", transforms=steps), "y": StreamDef("label", 2)}, **options)


@pytest.fixture
def samples(read):
    return lambda *steps, **options: np.array(read(images(*steps), **options)["x"])[:, 0]


@pytest.mark.parametrize(
    "line", ["a.png\t1", "\ufeffname\t.../a.png\t1\r\n\r\n", "a.zip@/in/a.png\t1", "a.zip@\\in\\a.png\t1"]
)
def test_images_are_planes_of_blue_green_and_red(read, line):
    Path("map.txt").write_bytes(line.encode())
    assert read(images()) == {"x": [[BGR.tolist()]], "y": [[[0, 1]]]}


def test_base64_reads_like_files(read):
    assert read(images(kind=Base64ImageDeserializer, path="base64.txt")) == read(images())


def test_layouts_and_depths(read, samples):
    assert read(images(channels_last=True))["x"] == [[RGB[..., ::-1].tolist()]]
    np.testing.assert_allclose(samples(transforms.scale(8, 6, 1))[0, 0], RGB @ [0.299, 0.587, 0.114], atol=0.51)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.fromarray(RGB[::-1, ::-1]).save("a.png", exif=exif)
    assert (samples()[0] == BGR).all()
    Image.fromarray(RGB[..., 0].astype(np.uint16) * 256).save("a.png")
    assert (samples()[0] == RGB[..., 0]).all()


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (transforms.crop(crop_size=(4, 2)), BGR[:, 2:4, 2:6]),
        (transforms.crop(side_ratio=0.5), BGR[:, 1:4, 2:5]),
        (transforms.crop(area_ratio=(1 / 3, 1)), BGR[:, 1:5, 2:6]),
        (transforms.scale(4, 3, 3), np.floor(BGR.reshape(3, 3, 2, 4, 2).mean(axis=(2, 4)) + 0.5)),
        (transforms.scale(4, 2, 3, "nearest"), BGR[:, ::3, ::2]),
        (transforms.scale(8, 2, 3), BGR[:, 1::3]),  # no smoothing
        (transforms.scale(8, 2, 3, "cubic"), BGR[:, 1::3]),
        (transforms.scale(8, 2, 3, "lanczos"), BGR[:, 1::3]),
        (transforms.scale(6, 6, 3, scale_mode="crop"), BGR[:, :, 1:7]),
        (transforms.scale(8, 8, 3, scale_mode="pad"), BGR[:, [0, 0, 1, 2, 3, 4, 5, 5]]),
        (transforms.scale(8, 7, 3, "linear", "pad", 9), np.pad(BGR, [(0, 0), (0, 1), (0, 0)], constant_values=9)),
        (transforms.mean("mean.xml"), BGR - np.array([1, 2, 3])[:, None, None]),
        (transforms.color(), BGR),
    ],
)
def test_transforms(samples, step, expected):
    np.testing.assert_array_equal(samples(step)[0], expected)


def test_ten_views(samples):
    views = [BGR[:, top : top + 4, left : left + 4] for top, left in [(0, 0), (0, 4), (2, 0), (2, 4), (1, 2)]]
    np.testing.assert_array_equal(samples(transforms.crop("multiview10", 4)), views + [v[..., ::-1] for v in views])


def test_random_crops_reach_every_place_and_both_mirror_images(samples):
    found = {sample.astype(np.uint8).tobytes() for sample in samples(transforms.crop("randomside", 6), max_sweeps=80)}
    assert found == {BGR[:, :, left : left + 6][..., ::step].tobytes() for left in range(3) for step in (1, -1)}


def test_colour_changes_stay_within_their_radii(samples):
    saturated = samples(transforms.color(saturation_radius=0.5), max_sweeps=30)
    np.testing.assert_allclose(saturated.max(axis=1), np.broadcast_to(BGR.max(axis=0), (30, 6, 8)))
    ratios = np.ptp(saturated, axis=1) / np.ptp(BGR, axis=0)
    assert 0.499 < ratios.min() < 0.7 < 1.3 < ratios.max() < 1.501
    shifts = np.median(samples(transforms.color(0.2), max_sweeps=30) - BGR, axis=(1, 2, 3)) / BGR.mean()
    assert -0.2 <= shifts.min() < -0.1 < 0.1 < shifts.max() <= 0.2


def test_intensity_moves_along_the_components(samples):
    Path("pca.xml").write_text(
        "<a><EigVal><data>1 0 0</data></EigVal><EigVec><data>1 0 0 0 1 0 0 0 1</data></EigVec></a>"
    )
    assert (samples(transforms.intensity(5, "pca.xml"))[0] != BGR).any(axis=(1, 2)).tolist() == [False, False, True]


def test_augmentation_is_shared_by_streams_and_repeats_after_a_restore():
    Path("map.txt").write_text("a.png\t0\n" * 9)
    steps = [transforms.crop("randomarea", 0, 0, (0.2, 0.8), (0.7, 1), "uniratio"), transforms.scale(3, 3, 3)]
    source = MinibatchSource([ImageDeserializer("map.txt", {n: StreamDef("image", transforms=steps)}) for n in "ab"])
    source.next_minibatch(4)
    state, (a, b) = source.get_checkpoint_state(), source.next_minibatch(8).values()
    source.restore_from_checkpoint(state)
    again = np.concatenate([source.next_minibatch(4)[source["a"]].asarray() for _ in range(2)])
    assert a.asarray().tolist() == b.asarray().tolist() == again.tolist()
    assert len(np.unique(again, axis=0)) > 4


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.png 1", "tabs"),
        ("a.png\t2", "not in 0..1"),
        ("b.png\t1", "b.png"),
        ("mean.xml\t1", "cannot read"),
        ("a.zip@/b\t1", "zip"),
    ],
)
def test_faults_name_the_map_file_and_line(read, line, cause):
    Path("map.txt").write_text(f"a.png\t0\n\n{line}\n")
    with pytest.raises(DataError, match=f"map.txt, line 3: .*{cause}"):
        read(images())


def test_sizes_must_agree(read):
    with pytest.raises(DataError, match=r"mean\.xml has the shape"):
        read(images(transforms.scale(2, 2, 3), transforms.mean("mean.xml")))
    Image.fromarray(RGB[:3]).save("b.png")
    Path("map.txt").write_text("a.png\t0\nb.png\t0\n")
    with pytest.raises(DataError, match="add a `scale` transform"):
        read(images())


@pytest.mark.parametrize("name", ["map.txt", "a.zip", "mean.xml", "base64.txt"])
def test_mutations(mutate, name):
    Path("map.txt").write_text("a.png\t1\n.../a.zip@/in/a.png\t0\n")
    options = {"kind": Base64ImageDeserializer, "path": name} if name == "base64.txt" else {}
    mutate(Path(name), lambda: images(transforms.scale(8, 6, 3), transforms.mean("mean.xml"), **options), 150)
