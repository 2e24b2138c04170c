import io
import json
import os
import re
import shutil
import socket
import subprocess
import tarfile
import threading
import zipfile

import numpy as np
import pandas as pd
import pytest

from testbed.link.traces.layout import MAX_FILE_BYTES, TraceLayout
from testbed.link.traces.reader import read_trace
from testbed.link.traces.settings import Trace
from tests.support import public_data, require

DRIVE = {"column": "DL", "unit": "kbit"}


@pytest.fixture
def read(tmp_path):
    def read_text(text, **layout):
        (tmp_path / "trace").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_trace(tmp_path / "trace", TraceLayout.model_construct(**layout))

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
        ("time,rate,remarks\n0,1.5,start\n1,1.5,\n2,0,a tunnel\n3,8,\n", {}),
        ("0 -3,9 1,5\n1 -3,9 1,5\n2 -3,9 0\n3 -3,8 8\n", {"column": 3, "unit": "Mbit"}),
        ("2024 drive to work\n0 1.5\n1 1.5\n2 0\n3 8\n", {}),
        ("5G test\nSamples,4\nt,rate\n0,1.5\n1,1.5\n2,0\n3,8\n", {}),
        ("TimeMs|rateKBps\n0|187.5\n1000|187.5\n2000|0\n3000|1000\n", {}),
        ("0,1500 kbit/s\n1,1.5 Mbps\n2,0 bps\n3,1 MB/s\n", {}),
        (",time,DL\n0,0,1500\n1,1,1500\n2,1,1500\n3,2,0\n4,3,8000\n", DRIVE),
        (
            "time,DL,UL\nms,kbit/s,kbit/s\n0,1500,1\n1000,1500,1\n2000,0,1\n3000,8000,1\n",
            {"column": "DL"},
        ),
        (
            "car 7 -33.9 1500\ncar 8 -33.9 1500\ncar 9 -33.9 0\ncar 10 -34 8000\n",
            {"time": 2, "column": 4, "unit": "kbit"},
        ),
        (
            "Date,Time,kbps\n13/1/2024,23:59:58,1500\n13/1/2024,23:59:59,1500\n"
            "14/1/2024,0:00:00,0\n14/1/2024,0:00:01,8000\n",
            {},
        ),
        (
            "2024-03-01 10:00:00 UTC 1.5\n2024-03-01 10:00:01 UTC 1.5\n"
            "2024-03-01 10:00:02 UTC 0\n2024-03-01 10:00:03 UTC 8\n",
            {"unit": "Mbit"},
        ),
        (
            "t,DL\n45000.5,1500\n45000.5000115741,1500\n45000.5000231481,0\n45000.5000347222,8000\n",
            DRIVE,
        ),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved(read, text, layout):
    assert megabits_each_second(read(text, **layout)) == pytest.approx([1.5, 0, 8])
    held = read(text + "\n", **layout, covers="after")
    assert megabits_each_second(held) == pytest.approx([1.5, 1.5, 0, 8])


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
        ("1.5\n2.5\n", {}, "line 1: .* `step` and `unit`"),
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
        ("0 700\n1500 700\n3000 700\n", {}, "`time_unit: ms`.*`unit: kbit`"),
        ("0 700\n1500 700\n3000 700\n", {"time_unit": "ms"}, "`unit: kbit`"),
        ("time_ms,rate\n0,700\n10,700\n", {}, "`unit: kbit`"),
        ("1700000000 700\n1700000001 700\n", {}, "`unit: kbit`"),
        ("10:00:00,700\n10:00:01,700\n", {}, "`unit: kbit`"),
        ("0 2500000\n1 3100000\n", {}, "`unit: kbit`"),
        ("time,bytes\n0,900\n1,800\n", {}, "`unit: B`"),
        ("0.5,5\n0.5000115741,5\n", {}, "`time_unit: days`"),
        ("9 48.1 11.5 700\n19 48.1 11.5 900\n", {}, "`column` and `unit`.*`duration`"),
        ("9 1 700\n19 1 900\n", {"column": 4}, "no column 4: they count from 1 to 3"),
        ("9 1 1 700\n19 1 900\n", {"column": 3}, "line 2: it has 3 fields"),
        ("900 10\n800 20\n", {"column": 1, "duration": 2, "unit": "B"}, "`time_unit: ms`"),
        ("3,Mbits/sec\n800,Kbits/sec\n", {}, r"no times. Give `step`[^`]*`step: 1s`[^`]*`time`\.$"),
        ("3,Mbits/sec\n800,\n", {"step": 1}, "line 2: '800' has no unit"),
        ("#DIV/0!,Mbps\n3,Mbps\n", {"step": 1}, "line 1: '#DIV/0!' is not a number"),
        ("about 4,Mbps\n3,Mbps\n", {"step": 1}, "line 1: 'about 4' is not a number"),
        ("time,rate\n0,\n1,\n", {}, "none of its rows has a rate"),
        ("2.0\n4.0\n", {}, "line 2: '4.0' has decimals.*`step`"),
        ("On a 500 kbps plan\n0 0.4\n1 0.5\n", {}, "line 1: it names kbit/s.*`unit`"),
        ("1,5\n2,25\n", {"step": 1, "unit": "Mbit"}, "decimal commas"),
        ("Mbps\n3\n4\n5\n", {}, "`step`"),
        ("3\n4\n5\n", {"step": 1}, "`unit: kbit`"),
        ("id,cell,DL\n1,7,900\n2,7,800\n", DRIVE, "`step`"),
        ("at,DL\nx,900\nTotal,900\n", {**DRIVE, "step": 1}, "line 3: 'Total' is no measurement"),
        ("1000,900\n1000,800\n", {"unit": "kbit"}, "same time.*`duration`"),
        (
            "t,DL\n2024-03-01 14:05,1\n2024-03-01 14:05,2\n2024-03-01 14:06,3\n",
            DRIVE,
            "line 3: .* their seconds",
        ),
        ("t,DL\n14:05,1\n14:06,2\n", DRIVE, "line 2: .* hours or minutes"),
        ("t,DL\n1:00:00 ABC,1\n1:00:01 XYZ,2\n", DRIVE, "unknown zone"),
        ("1\n2\n", {"time_unit": "us"}, "Mahimahi.* no use for `time_unit`"),
        ('{"rates": [1, 2]}', {}, "not the JSON of iperf3 or of Sabre.*intervals"),
        ('[{"duration_ms": 5, "bandwidth_kbps": -1}]', {}, r"\$\[0\].bandwidth_kbps"),
        ("[]", {}, "lasts no time"),
        ('{"intervals": [], "error": "unable to connect"}', {}, "unable to connect"),
        ("0 5\n".encode("utf-16"), {}, "not UTF-8"),
    ],
)
def test_a_bad_trace_gets_the_line_and_the_cause(read, text, layout, message):
    with pytest.raises(ValueError, match=f"trace[,:] .*{message}"):
        read(text, **layout)


def test_a_rate_covers_the_time_before_its_row(read):
    text = "0 9\n2 6\n10 1\n"
    assert read(text).mean_rate == pytest.approx((2 * 6 + 8 * 1) / 10 * 1e6)
    assert read(text, covers="after").mean_rate == pytest.approx((2 * 9 + 8 * 6 + 5 * 1) / 15 * 1e6)


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("1 2\n2 2\n3 0.5\n", {}),
        ("2\n2\n0.5\n", {"step": 1, "unit": "Mbit"}),
        ("2\nNA\n2\n2\n0.5\n0.5\n", {"step": 0.5, "unit": "Mbit"}),
        ("#N/A\n2\n0.5\n", {"step": 1, "unit": "Mbit"}),
        ("n/a,Mbits/sec\n2,Mbits/sec\n500,Kbits/sec\n", {"step": 1}),
        ("2.0,Mbits/sec\n250,KBytes/sec\n500,Kbits/sec\n", {"step": 1}),
        ("2,0;Mbits/sec\n2;Mbits/sec\n500;Kbits/sec\n", {"step": 1}),
        ("2 Mbits/sec\n2 Mbits/sec\n500 Kbits/sec\n", {"step": 1}),
        (
            "7 400000 2000\n9 100000 0\n9 62500 1000\n",
            {"column": 2, "unit": "B", "duration": 3, "time_unit": "ms"},
        ),
        ("7 99\n9 200\n9 300\n10 62.5\n", {"unit": "kB"}),
        ("duration_ms,bandwidth_kbps\n2000,2000\n0,77\n1000,500\n", {}),
        (
            '[{"duration_ms": 2000, "bandwidth_kbps": 2000, "latency_ms": 5},\n'
            '{"duration_ms": 1000, "bandwidth_kbps": 500}]',
            {},
        ),
    ],
)
def test_rows_with_steps_durations_or_bytes(read, text, layout):
    assert megabits_each_second(read(text, **layout)) == pytest.approx([2, 2, 0.5])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2024-03-31 01:59:59 CET", "2024-03-31 03:00:01 CEST"),
        ("2024-11-03 01:59:59 EDT", "2024-11-03 01:00:01 EST"),
        ("2024-03-31 01:59:59 Europe/Berlin", "2024-03-31 03:00:01 Europe/Berlin"),
        ("2024-03-31T01:59:59+01:00[Europe/Berlin]", "2024-03-31T03:00:01+02:00[Europe/Berlin]"),
        ("2024-03-31T23:59:59.250Z", "2024-04-01T00:00:01.250Z"),
        ("2024-03-31 23:59:59 KST", "2024-04-01 00:00:01 KST"),
        ("2024-03-31 23:59:59 +0530 IST", "2024-04-01 00:00:01 +0530 IST"),
        ("Sun Mar 31 23:59:59 UTC 2024", "Mon Apr  1 00:00:01 UTC 2024"),
        ("Sun, 31 Mar 2024 23:59:59 GMT", "Mon, 01 Apr 2024 00:00:01 GMT"),
        ("March 31, 2024 11:59:59 PM", "April 1, 2024 12:00:01 AM"),
        ("3/31/24 11:59:59 am", "3/31/24 12:00:01 pm"),
        ("31-Mar-2024 23:59:59", "01-Apr-2024 00:00:01"),
        ("31.03.2024 23:59:59,5", "01.04.2024 00:00:01,5"),
        ("01.03.2024 23:59:59", "02.03.2024 00:00:01"),
        ("31.03.24 13.59.59", "31.03.24 14.00.01"),
        ("2024-03-31_23-59-59", "2024-04-01_00-00-01"),
        ("20240331235959", "20240401000001"),
        ("20240331T235959Z", "20240401T000001Z"),
        ("9:59:59", "10:00:01"),
        ("04:59.5", "05:01.5"),
        ("45382,9999884259", "45383,0000115741"),
    ],
)
def test_times_two_seconds_apart(read, first, second):
    assert list(read(f"t;DL\n{first};1\n{second};1\n", **DRIVE).seconds) == [0, 2]


def test_an_iperf3_log_gives_the_sum_of_its_streams_without_the_warm_up_or_the_totals(read):
    text = """Connecting to host 127.0.0.1, port 5201
[  5] local 127.0.0.1 port 40714 connected to 127.0.0.1 port 5201
[ ID] Interval           Transfer     Bitrate         Retr  Cwnd
[SUM]   0.00-1.00   sec  11.9 MBytes   100 Mbits/sec    0             (omitted)
[  5]   0.00-1.00   sec   122 KBytes  1.00 Mbits/sec    0   1.12 MBytes
[  7]   0.00-1.00   sec   244 KBytes  2.00 Mbits/sec    0   1.12 MBytes
[SUM]   0.00-1.00   sec   366 KBytes  3.00 Mbits/sec    0
[SUM]   1.00-2.00   sec  0.00 Bytes  0.00 bits/sec    0
[SUM]   2.00-3.00   sec  1000 KBytes  1000 KBytes/sec    0
- - - - - - - - - - - - - - - - - - - - - - - - -
[SUM]   0.00-3.00   sec  1.33 MBytes  3.73 Mbits/sec    0             sender
"""
    for same in (text, text.replace("sender", "")):
        assert megabits_each_second(read(same)) == pytest.approx([3, 0, 8.192])
    with pytest.raises(ValueError, match="from 0 s does not follow"):
        read(text * 2)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_what_iperf3_itself_writes(read, flags):
    require(shutil.which("iperf3"), "iperf3 is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = ["-p", str(probe.getsockname()[1])]
    serve = ["iperf3", "-s", "-1", "-B", "127.0.0.1", "--forceflush", *port]
    with subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            test = ["-c", "127.0.0.1", "-t", "1", "-i", "0.2", "-b", "8M", "-P", "2", "--bidir"]
            text = subprocess.check_output(["iperf3", *test, *port, *flags], text=True)
        finally:
            server.kill()
    with pytest.raises(ValueError, match="`column: TX`"):
        read(text)
    if flags:
        sent = sum(each["sum"]["bytes"] for each in json.loads(text)["intervals"])
    else:
        sent = float(re.search(r"SUM..TX-C.* (\S+) MBytes .*sender", text)[1]) * 2**20
    assert read(text, column="TX").carried[-1] == pytest.approx(sent, rel=0.03)


def test_a_pipe_is_read_once_and_its_copy_serves_every_later_reader(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    reading, writing = os.pipe()
    os.write(writing, b"1 3\n2 5\n")
    os.close(writing)
    first, again = (Trace.model_validate(f"/dev/fd/{reading}") for _ in range(2))
    os.close(reading)
    assert first == again == Trace.model_validate(first.written())
    assert first.recording.mean_rate == 4e6
    os.mkfifo(named := tmp_path / "named")
    threading.Thread(target=named.write_text, args=["1 3\n2 5\n"], daemon=True).start()
    assert Trace.model_validate(named) == Trace.model_validate(named) == first


def test_the_least_and_greatest_rates_of_packets_are_those_of_whole_seconds(read):
    assert read("0\n1\n2\n1500\n9500\n").rate_range() == (0, 4 * 12_000)
    assert read("1\n").rate_range() == pytest.approx((12e6, 12e6))
    assert read("0 9\n0.1 6\n10 1\n").rate_range() == pytest.approx((1e6, 6e6))


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(ValueError, match="larger than 32 MB"):
        read_trace(tmp_path / "huge", TraceLayout())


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
    expected = frame["DL_bitrate"].resample("1s").mean().bfill()[1:] / 1000
    recording = read(text, column="DL_bitrate", unit="kbit")
    assert megabits_each_second(recording) == pytest.approx(list(expected), abs=1e-6)
