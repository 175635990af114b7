import sys

import imagecodecs
import numpy as np
import pytest

from gpuseg import io
from tests.medical_files import ball, dicom, pydicom, save_dicom, save_series

nibabel = pytest.importorskip("nibabel")
pytestmark = pytest.mark.filterwarnings("error")

VOLUME = ball()[0]


def assert_equal(tensor, array):
    np.testing.assert_array_equal(tensor.numpy(), array)


@pytest.mark.parametrize("kind", ["Nifti1Image", "Nifti2Image"])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_a_nifti_file_is_read_with_its_last_axis_as_the_depth(kind, name, tmp_path):
    getattr(nibabel, kind)(VOLUME.T, np.eye(4)).to_filename(tmp_path / name)
    assert_equal(io.read_volume(tmp_path / name), VOLUME[None, None])
    assert_equal(io.read_labels(tmp_path / name), VOLUME[None])
    data = (tmp_path / name).read_bytes()
    for length in (100, 360, len(data) // 2, len(data) - 3):
        (tmp_path / name).write_bytes(data[:length])
        with pytest.raises(ValueError, match=name):
            io.read_volume(tmp_path / name)


def test_nifti_scaling_times_vectors_and_colours(tmp_path):
    def read(array, reader=io.read_volume, slope=None):
        image = nibabel.Nifti1Image(array, np.eye(4))
        image.header.set_slope_inter(slope, slope and -5)
        image.to_filename(tmp_path / "a.nii.gz")
        return reader(tmp_path / "a.nii.gz")

    pair = np.stack([VOLUME, -VOLUME])
    assert_equal(read(VOLUME.T, slope=0.5), VOLUME[None, None] / 2 - 5)
    assert_equal(read(pair.T[:, :, :, None]), pair[None])
    assert_equal(read(VOLUME[0].T, io.read_image), VOLUME[:1])
    with pytest.warns(UserWarning, match="several volumes"):
        assert_equal(read(pair.T), pair[None, :1])
    colors = np.zeros((4, 3, 2), [("R", "u1"), ("G", "u1"), ("B", "u1")])
    colors["G"] = 7
    assert read(colors)[0, :, 1, 2, 3].tolist() == [0, 7, 0]


def test_a_dicom_slice_is_in_its_modalitys_units_without_its_padding(tmp_path):
    stored = np.int16([[-2000, 0, 1024]])
    path = save_dicom(tmp_path / "IM1", dicom(stored, RescaleSlope=1, RescaleIntercept=-1024))
    assert io.read_image(path).tolist() == [[[-3024, -1024, 0]]]
    padded = dicom(stored)
    padded.add_new("PixelPaddingValue", "SS", -2000)
    assert io.read_valid(save_dicom(path, padded)).tolist() == [[False, True, True]]
    assert io.read_image(save_dicom(path, dicom(np.uint16([[0, 4095]]), "MONOCHROME1", 12))).tolist() == [[[4095, 0]]]
    assert io.read_image(save_dicom(path, dicom(np.uint8([[[1, 2, 3]]]), "RGB"))).flatten().tolist() == [1, 2, 3]


@pytest.mark.parametrize("syntax", ["JPEGLosslessSV1", "JPEGLSLossless", "JPEG2000Lossless", "RLELossless"])
def test_compressed_dicom(syntax, tmp_path):
    pixels, dataset = VOLUME[4].astype(np.uint16), dicom(VOLUME[4].astype(np.uint16))
    encoders = {
        "JPEGLosslessSV1": lambda: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=16),
        "JPEGLSLossless": lambda: imagecodecs.jpegls_encode(pixels),
        "JPEG2000Lossless": lambda: imagecodecs.jpeg2k_encode(pixels, codecformat="j2k"),
    }
    if syntax in encoders:
        dataset.PixelData = pydicom.encaps.encapsulate([bytes(encoders[syntax]())])
        dataset.file_meta.TransferSyntaxUID = getattr(pydicom.uid, syntax)
    else:
        dataset.compress(pydicom.uid.RLELossless)
    assert_equal(io.read_image(save_dicom(tmp_path / "a.dcm", dataset)), pixels[None])


def test_a_truncated_dicom_file_is_refused(tmp_path):
    data = save_dicom(tmp_path / "a.dcm", dicom(VOLUME[0])).read_bytes()
    for length in range(140, len(data), 150):
        with pytest.raises(ValueError, match="cannot read the image"):
            io.decode_image(data[:length])


def test_a_series_is_ordered_by_position(tmp_path):
    save_series(tmp_path, VOLUME, "IM{}")
    assert_equal(io.read_volume(tmp_path), VOLUME[None, None])
    save_series(tmp_path, VOLUME, SeriesInstanceUID="1.2.4")
    with pytest.raises(ValueError, match="holds 2 DICOM series"):
        io.read_volume(tmp_path)


def test_an_enhanced_file_keeps_positions_and_scales_for_each_frame(tmp_path):
    def item(**attributes):
        dataset = pydicom.Dataset()
        dataset.update(attributes)
        return [dataset]

    frames = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, -depth]),
            PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=depth),
        )[0]
        for depth in range(3)
    ]
    shared = item(PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]))
    dataset = dicom(VOLUME[:3], PerFrameFunctionalGroupsSequence=frames, SharedFunctionalGroupsSequence=shared)
    expected = (VOLUME[:3] + np.arange(3)[:, None, None])[::-1]
    assert_equal(io.read_volume(save_dicom(tmp_path / "a.dcm", dataset)), expected[None, None])


def test_without_the_extra_it_is_named(tmp_path, monkeypatch):
    nibabel.Nifti1Image(VOLUME, np.eye(4)).to_filename(tmp_path / "a.nii")
    save_dicom(tmp_path / "a.dcm", dicom(VOLUME[0]))
    for name, library in ("a.nii", "nibabel"), ("a.dcm", "pydicom"):
        monkeypatch.setitem(sys.modules, library, None)
        with pytest.raises(ValueError, match=r"gpuseg\[medical\]"):
            io.read_volume(tmp_path / name)
