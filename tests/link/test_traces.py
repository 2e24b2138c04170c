import io
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest

from testbed.link.traces.reader import MAX_FILE_BYTES, Layout, read_trace
from tests.support import public_data

DRIVE = {"column": "DL", "unit": "kbit"}


@pytest.fixture
def read(tmp_path):
    def read_text(text, **layout):
        (tmp_path / "trace").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_trace(tmp_path / "trace", Layout(**layout))

    return read_text


def megabits_each_second(recording):
    edges = np.arange(round(recording.seconds[-1]) + 1)
    return list(np.diff(np.interp(edges, recording.seconds, recording.carried)) * 8e-6)


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("0 1.5\n1 1.5\n2 0\n3 8\n", {}),
        ("10.0\t1.5\n11.0\t1.5\n12.0\t0\n13.0\t7\n13.0\t9\n", {}),
        ("\ufeff0  1.5\r\n\r\n1  1.5\r\n2  0 \r\n3  8", {}),
        ("Drive to work\n\ntime;rate\n0;1,5\n1;1,5\n2;0\n3;8\n;\n", {}),
        ("Walk of 30 min in the US\n0 1.5\n1 1.5\n2 0\n3 8\n", {}),
        ("time,rate (Mbps)\n-,-\n0,1.5\n1,1.5\n2,0\n3,8\n", {}),
        ("0 1,5\n1 1,5\n2 0\n3 8\n", {}),
        ('"0","1,5"\n"1","1,5"\n"2","0"\n"3","8"\n', {}),
        ("# time rate\n0, 1.5\n# a bridge\n1, 1.5\n2, 0\n3, 8\n", {}),
        ("0,1.5\n0.5,-\n1,1.5\n1.5,\n2,0\n3,8\n", {}),
        ("time_ms,rate (kbit/s)\n0,1500\n1000,1500\n2000,0\n3000,8000\n", {}),
        ("MBPS,TIME\n1.5,0\n1.5,1\n0,2\n8,3\n", {}),
        ("0 1500\n1000 1500\n2000 0\n3000 8000\n", {"unit": "kbit", "time_unit": "ms"}),
        (
            "Timestamp,Mode,DL\n2019.12.16_23.59.58,LTE,1500\n2019.12.16_23.59.59,-,1500\n"
            "2019.12.17_00.00.00,5G,0\n2019.12.17_00.00.01,5G,8000\n",
            DRIVE,
        ),
        (
            "Mode;dl;When\nLTE;1500;2021-06-22 10:00:00\nLTE;1500;2021-06-22T10:00:01\n"
            "LTE;0;2021-06-22 10:00:02\nLTE;8000;2021-06-22 10:00:03\n",
            {**DRIVE, "time": "when"},
        ),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(read, text, layout):
    assert megabits_each_second(read(text, **layout)) == pytest.approx([1.5, 1.5, 0, 8])


@pytest.mark.parametrize("text", ["1\n1\n4\n", "\ufeffms\r\n1\r\n\r\n1\r\n4", "1;\n1;\n4;\n"])
def test_a_mahimahi_trace_reads_the_same_however_it_was_saved(read, text):
    recording = read(text)
    assert recording.seconds[-1] == 0.004
    carried = np.interp([0.001, 0.002, 0.004], recording.seconds, recording.carried)
    assert list(carried) == [1500, 4500, 4500]


@pytest.mark.parametrize(
    ("text", "layout", "message"),
    [
        ("", {}, "it is empty"),
        ("time,rate\n", {}, "no rows of numbers"),
        ("t,DL\n", DRIVE, "no rows of numbers"),
        ("0 5\n\n2 5\n1 5\n", {}, "line 4: '1' comes after '2': time runs backwards"),
        ("5\n9\n7\n", {}, "line 3: '7' comes after '9': time runs backwards"),
        ("0\n0\n", {}, "line 2: .* lasts no time"),
        ("1.5\n2.5\n", {}, "line 1: .* rates need their times"),
        ("0 0\n1 0\n", {}, "0 throughout"),
        ("0 -\n1 -\n", {}, "none of its rows has a rate"),
        ("0 5\n1 fast\n", {}, "line 2: 'fast' is not a number"),
        ("0 5\n1 inf\n", {}, "line 2: 'inf' is not a number"),
        ("0 5\n1 -3\n", {}, "line 2: '-3' is negative"),
        ("0,5\n1,5,5\n", {}, "line 2: it has 3 fields"),
        ("0 5\n1000 5\n2000 5\n", {}, "time_unit: ms"),
        ('0,"1,500"\n1,900\n', {}, "line 1: .* thousands separator"),
        ("0;1.500\n1;900\n", {}, "line 1: .* thousands separator"),
        ("t,DL,UL\n0,1,2\n", {}, "which column .* t, DL, UL"),
        ("t,DL,UL\n0,1,2\n", {"column": "DL"}, "unit: kbit"),
        ("t,down,up\n0,1,2\n", {"column": "dwn", "unit": "kbit"}, "Did you mean 'down'"),
        ("t,DL\n01/02/2024 23:59:59,1\n02/02/2024 00:00:00,1\n", DRIVE, "line 3: .* month first"),
        ("time,rate (kbit/s)\n# a bridge\n0,1500\n", {}, "line 1: it names kbit/s.*`unit`"),
        ("time_ms,rate\n-,-\n0,5\n10,5\n", {}, "line 1: it names ms.*`time_unit`"),
        ('t,DL,note\n0,1,\n1,1,"tunnel\n2,9,\n', DRIVE, "line 3: a quote opens here"),
        ("0 5\n".encode("utf-16"), {}, "not UTF-8"),
    ],
)
def test_a_bad_trace_gets_the_line_and_the_cause(read, text, layout, message):
    with pytest.raises(ValueError, match=f"trace[,:] .*{message}"):
        read(text, **layout)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="larger than 32 MB"):
        read_trace(tmp_path / "huge", Layout())


def test_a_published_mahimahi_trace(read):
    with tarfile.open(public_data("traces", "mahimahi.tar.gz")) as archive:
        text = archive.extractfile("mahimahi/Verizon-LTE-short.down").read()
    moments = text.split()
    assert read(text).mean_rate == pytest.approx(len(moments) * 12_000_000 / int(moments[-1]))


def test_a_published_throughput_log(read):
    with tarfile.open(public_data("traces", "lumos5g.tar.gz")) as archive:
        text = archive.extractfile("lumos5g/5G/5g_trace_106_walking").read()
    assert megabits_each_second(read(text)) == pytest.approx(list(map(float, text.split()[1::2])))


def test_a_published_drive_test(read):
    name = "5G-production-dataset/Download/Driving/B_2020.02.27_20.35.57.csv"
    with zipfile.ZipFile(public_data("ucc-5g", "5G-production-dataset.zip")) as archive:
        text = archive.read(name)
    frame = pd.read_csv(io.BytesIO(text))
    frame.index = pd.to_datetime(frame["Timestamp"], format="%Y.%m.%d_%H.%M.%S")
    expected = frame["DL_bitrate"].resample("1s").mean().ffill() / 1000
    recording = read(text, column="DL_bitrate", unit="kbit")
    assert megabits_each_second(recording) == pytest.approx(list(expected), abs=1e-6)
