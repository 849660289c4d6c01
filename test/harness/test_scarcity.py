"""The library that fails allocations, in a program that does nothing but allocate."""

import subprocess

import pytest

from harness.scarcity import Scarcity, choose

SOURCE = r"""
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int main(void) {
    for (char got[5]; read(0, got, 1) == 1; write(1, got, 5)) {
        void *aligned, *made[] = {malloc(1), calloc(1, 1), reallocarray(0, 1, 1), strdup("")};
        for (int i = 0; i < 4; i++)
            got[i] = made[i] ? '.' : 'X';
        got[4] = posix_memalign(&aligned, 64, 1) ? 'X' : '.';
    }
}
"""


def test_a_sweep_fails_each_allocation_once(tmp_path):
    program = tmp_path / "spender"
    subprocess.run(["cc", "-xc", "-o", program, "-"], input=SOURCE, text=True, check=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        Scarcity("spender") as scarcity,
        subprocess.Popen([*scarcity.wrapper, program], **pipes) as p,
    ):

        def attempt():
            p.stdin.write(b"?")
            return p.stdout.read(5).decode()

        def check():
            assert attempt() == "....."

        assert scarcity.sweep(attempt, check) == ["X....", ".X...", "..X..", "...X.", "....X"]
        with scarcity.failing(2, run=3):
            assert attempt() == ".XXX."
        with pytest.raises(AssertionError) as caught:
            scarcity.sweep(check, check)
        assert "spender+0x" in caught.value.__notes__[0]


def test_a_sample_reaches_a_rare_caller():
    assert 1001 in choose([7] * 1000 + [8], sample=2)
