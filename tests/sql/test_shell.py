"""`sql` on a terminal."""

import signal

from support.terminal import on_terminal
from support.waiting import wait_until


def enter(terminal, keys, awaited):
    start = len(terminal.raw)
    terminal.type(keys)
    wait_until(
        lambda: awaited in terminal.raw[start:] and terminal.raw[start:].rpartition(awaited)[2].count("> "), awaited
    )


def test_statements_span_lines_outlive_errors_and_are_remembered(tmp_path):
    with on_terminal("sql", env={"HOME": str(tmp_path)}, has_keyboard=True) as shell:
        wait_until(lambda: "sql> " in shell.raw, "the prompt")
        enter(shell, "SELECT 6 *\r", "...")
        enter(shell, "  7000 AS answer;\r", "42000")
        enter(shell, "SELECT nope;\r", "there is no column nope")
        enter(shell, "SELECT 111 * 111;\r", "12321")
        shell.type("\x04")
        assert shell.wait() == 0
    with on_terminal("sql", env={"HOME": str(tmp_path)}, has_keyboard=True) as shell:
        wait_until(lambda: "sql> " in shell.raw, "the prompt")
        enter(shell, "\x1b[A\r", "12321")


def test_an_interrupt_ends_only_the_statement(tmp_path):
    with on_terminal("sql", env={"HOME": str(tmp_path)}, has_keyboard=True) as shell:
        wait_until(lambda: "sql> " in shell.raw, "the prompt")
        shell.type("SELECT sum(id % 7) FROM range(1000000000000);\r")
        wait_until(lambda: "splits" in shell.raw, "progress")
        shell.process.send_signal(signal.SIGINT)
        wait_until(lambda: "> " in shell.raw.partition("interrupted")[2], "the next prompt")
        enter(shell, "SELECT 111 * 111;\r", "12321")
