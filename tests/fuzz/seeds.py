"""Writes each fuzz target's first inputs into a folder of its name, under the folder given."""

import gzip
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures"

FORMULAS = [
    "x * sigmoid(1.7 * x) + a",
    "x > 0 && x != 2 || x <= -1 ? x ^ 2 : a * expm1(x)",
    "leaky_relu(x, slope=0.2) / max(abs(x), 1e-3) - gelu(tanh(x))",
    "min(log1p(exp(x)), sqrt(pow(x, 2.5))) * -erf(floor(sin(x) + cos(pi)))",
]
TABLES = [
    b"a,b,kind\n1,2.5,x\n-3e2,nan,y\n4,5,x\n",
    b'\xef\xbb\xbfA title\r\n\r\n;"b;c";d\r\n0;1.234,5;true\r\n;;\r\n1;2,5;"say ""no"""\r\n',
    b"# x y\n1  2\n 3 4\n5 inf\n",
    b'sep=|\nx|y\n1|"two\nlines"\n2|50%\n',
    "x\ty\r1\t2\r3\t4\r".encode("utf-16"),
    b'% a note\n"a" "b"\n"1" "x \\"y" NA\n"2" "" 2024-01-31\n',
    b"a,b\nm,[s]\n$1,2%\n3,4\n",
    gzip.compress(b"1,2\n3,4\n"),
]
ARRAYS = [
    struct.pack(">4B3I", 0, 0, 8, 3, 3, 2, 2) + bytes(range(12)),
    struct.pack(">4BI3f", 0, 0, 13, 1, 3, 1, 2, 3),
    b"ENCOG-00" + struct.pack("<10d", 2, 1, 0, 1, 1, 1, 1, 0, 1, 1),
]
LAYERS = [
    "4\nhashgrid(levels=3,smooth,inputs=1-2),embedding9x2(inputs=4),fourier4(scale=2),frequencies3",
    "1x28x28\nconv8x3s2d1p1:relu,maxpool2ceil,conv4x3g2,avgpool2,globalmaxpool,10:softmax",
    "3,1,40\nconv2x5,globalavgpool,flatten,dropout0.5,layernorm,rmsnorm,scaleshift:tanh",
    "7\n16:leaky_relu(slope=0.2), 3:max(x, 0.1 * x),2:log_softmax",
    "9x2\ncausal4x3d2:tanh,delay2,lstm3(bidirectional),gru2(reverse),rnn2:relu,first",
    "5\ntconv4x3:relu,tconv2x3s2p1o1g2,upsample2(bilinear,align_corners),reshape2x144,upsample2",
]
COLUMNS = ["a", "1-3,5", 'B, "c,d",7']

LISTS = ["opencl:0=3, host=1", 'spam=5,1.0=0.5,"a,b=2",e\u0301=1e3']


def fixtures(pattern: str) -> list[bytes]:
    return [path.read_bytes() for path in sorted(FIXTURES.glob(pattern))]


def unsealed(pattern: str) -> Iterator[bytes]:
    """A zero byte ends the header in place of its length, so that the header can grow and shrink."""
    for archive in fixtures(pattern):
        end = 8 + int.from_bytes(archive[:8], "little")
        yield archive[8:end] + b"\0" + archive[end:]


SEEDS = {
    "formula": [text.encode() for text in FORMULAS],
    "residual": [
        b"d(u,t) + u*d(u,x) - C*d(v,x,x)",
        b"d(sin(u)*d(v,x,t), x) - seen",
        b"d(at(u*at(v, t=x-C), x=u), t) - mean((u - mean(v))^2)",
    ],
    "model": list(unsealed("*.flatnet")),
    "checkpoint": list(unsealed("*.checkpoint")),
    "encog": fixtures("encog/*/model.eg"),
    "onnx": fixtures("onnx/*/model.onnx"),
    "table": [b"\0" + table for table in TABLES],
    "cell": [b"2024-01-31T09:30:15.5+05:30", b"($1,745.35)", b"13.5%", b"1.0D-03", b"3.10"]
    + [b"Wed, Jan 31st, 2024 9:30 PM", b"01/02/24", b"2024-W05-3", b"-1 days +23:00:00", b"P1DT2H", b"12 km"],
    "array": [b"\0" + array for array in ARRAYS + fixtures("npy/*.npy")],
    "svmlight": [b"\0+1 1:0.5 7:-2e3 # a note\n-1\n", b"\0# top\r\n3 qid:1 900:1 0:2\r\n"],
    "layers": [text.encode() for text in LAYERS],
    "columns": [text.encode() for text in COLUMNS],
    "lists": [text.encode() for text in LISTS],
}

for target, seeds in SEEDS.items():
    folder = Path(sys.argv[1], target)
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (folder / str(number)).write_bytes(seed)
