"""e2b-code-interpreter, unchanged, on the image that sbx-templates builds."""

import base64
import contextlib
import re
import threading

import pytest
from built import borrow_images
from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox
from e2b_code_interpreter.charts import ChartType
from gateway import PROVIDER, eventually, tool

# gVisor has no sudo.
HIGHEST = "user" if PROVIDER == "gvisor" else "root"
AWKWARD = 'it\'s "q" \\ $HOME `id` é\t!\nx'
PRINT = {
    "python": "import os; print(os.environ.get('{0}', 'unset'))",
    "javascript": "console.log(process.env.{0} ?? 'unset')",
    "bash": 'echo "${{{0}-unset}}"',
}


@pytest.fixture(scope="session")
def image(home):
    borrow_images(home, "code-interpreter-v1")


@pytest.fixture
def box(gateway):
    return Sandbox.create()


def printed(box, code, **options):
    execution = box.run_code(code, **options)
    assert execution.error is None, execution.error
    return "".join(execution.logs.stdout)


def test_python_keeps_state_and_reports_output_results_and_errors(box):
    assert box.run_code("x = 41").results == []
    seen = []
    run = box.run_code(
        "import sys; print('out'); print('err', file=sys.stderr); x + 1", on_stdout=seen.append
    )
    assert (run.text, run.logs.stdout, run.logs.stderr, run.execution_count) == (
        "42",
        ["out\n"],
        ["err\n"],
        2,
    )
    assert [message.line for message in seen] == ["out\n"]
    error = box.run_code("y = 1\n1 / 0", envs={"A": "b"}).error
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "line 2" in error.traceback and "\x1b" not in error.traceback
    assert box.run_code("'é\\u2028' * y").text == "é\\u2028"
    assert printed(box, "!pwd; id -un").split() == ["/home/user", HIGHEST]
    assert printed(box, "%%bash\necho $A", envs={"A": "b"}) == "b\n"
    assert box.run_code("input()").error.name == "StdinNotImplementedError"
    lines = printed(box, "for n in range(5000): print(n, flush=True)").split()
    assert lines == [str(n) for n in range(5000)]
    box.files.write("server.py", "own = 7")
    assert box.run_code("import server; server.own").text == "7"


def test_tables_charts_lists_and_images(box):
    code = "import pandas as pd\npd.DataFrame({'a': [1, None], 't': pd.to_datetime(['2020-01-02', None])})"
    [table] = box.run_code(code).results
    assert table.data == {"a": [1.0, None], "t": ["2020-01-02T00:00:00", None]} and "<table" in table.html
    code = "import matplotlib.pyplot as plt\nplt.bar(['a', 'b'], [3, 5]); plt.title('Sales'); plt.show()"
    [figure] = box.run_code(code).results
    assert base64.b64decode(figure.png).startswith(b"\x89PNG") and not figure.extra
    assert (figure.chart.type, figure.chart.title) == (ChartType.BAR, "Sales")
    assert [(bar.label, bar.value) for bar in figure.chart.elements] == [("a", 3), ("b", 5)]
    assert box.run_code("{'a': [1, 2.5]}").results[0].json == {"a": [1, 2.5]}
    for text in "[<class 'int'>]", "[]":
        run = box.run_code(text.replace("<class 'int'>", "int"))
        assert run.results[0].is_main_result and run.logs.stderr == []
    for verb in "save('a.png')", "show()":
        run = box.run_code(f"from PIL import Image; Image.new('RGB', (4, 4)).{verb}")
        assert [base64.b64decode(result.png)[:4] for result in run.results] == [b"\x89PNG"]


def test_javascript_and_typescript(box):
    def run(code):
        return box.run_code(code, language="js")

    assert run("const a = 20").execution_count == 1
    assert run("a * 2 + await Promise.resolve(2)").text == "42"
    assert run("process.cwd()").text == "/home/user"
    assert run("import { existsSync } from 'fs'\nconsole.log(existsSync('/'))").logs.stdout == ["true\n"]
    box.files.write("node_modules/own/index.js", "module.exports = 7")
    assert run("require('own') + require('path').sep").text == "7/"
    assert run("console.error('bad')").logs.stderr == ["bad\n"]
    error = run("throw new RangeError('far')").error
    assert (error.name, error.value) == ("RangeError", "far")
    assert printed(box, "const n: number = 3; console.log(n)", language="ts") == "3\n"


def test_no_output_of_javascript_is_lost_or_given_to_the_next_call(box):
    for count in [3000, *range(40)]:
        run = box.run_code(f"for (let n = 0; n < {count}; n++) console.log(n); {count}", language="js")
        assert ("".join(run.logs.stdout).split(), run.text) == ([str(n) for n in range(count)], str(count))


def test_bash(box):
    box.run_code("cd /tmp; greet() {\n\techo hello $1\n}", language="bash")
    assert printed(box, "greet $PWD", language="bash") == "hello /tmp\n"
    assert printed(box, "cat <<END\na\tb\nEND", language="bash") == "a\tb\n"
    assert box.run_code("(exit 3)", language="bash").error.value == "3"


@pytest.mark.parametrize("language", PRINT)
def test_a_pools_member_gets_the_variables_of_the_sandbox_and_of_one_call(serve, language):
    tool("sbx-pool", "fill", "warm", "-n", "1", "-i", "code-interpreter-v1")
    serve("--template", "code-interpreter-v1=warm")
    box = Sandbox.create(envs={"LASTING": AWKWARD})

    def value(name, **envs):
        return printed(box, PRINT[language].format(name), language=language, envs=envs).removesuffix("\n")

    assert value("LASTING") == AWKWARD and value("E2B_SANDBOX_ID") == box.sandbox_id
    assert value("HTTPS_PROXY") == box.commands.run("echo $HTTPS_PROXY").stdout.strip() != ""
    assert value("LASTING", LASTING="other") == "other" and value("LASTING") == AWKWARD
    assert value("BRIEF", BRIEF=AWKWARD * 300) == AWKWARD * 300 and value("BRIEF") == "unset"


def test_contexts(gateway):
    box = Sandbox.create(network={"allow_public_traffic": False})
    assert [each.language for each in box.list_code_contexts()] == ["python", "javascript"]
    own = box.create_code_context(cwd="/tmp")
    assert box.list_code_contexts()[-1] == own
    assert box.run_code("import os; x = os.getcwd(); x", context=own).text == "/tmp"
    assert box.run_code("x").error.name == "NameError"
    box.restart_code_context(own)
    assert box.run_code("x", context=own).error.name == "NameError"

    began, runs = threading.Event(), []
    code = "print(flush=True); import time; time.sleep(600)"
    waiter = threading.Thread(
        target=lambda: runs.append(box.run_code(code, context=own, on_stdout=lambda _: began.set()))
    )
    waiter.start()
    began.wait()
    assert box.run_code("1 + 1").text == "2"
    box.remove_code_context(own)
    waiter.join()
    assert runs[0].error.name == "KernelEnded" and own not in box.list_code_contexts()
    with pytest.raises(NotFoundException):
        box.run_code("1", context=own)


def test_bad_requests_are_refused_with_the_cause(box):
    for cause, call in {
        "no kernel for 'cobol'": lambda: box.run_code("1", language="cobol"),
        "'/none' is not a directory": lambda: box.create_code_context(cwd="/none"),
        "variable 'A=B'": lambda: box.run_code("ran = 1", envs={"A=B": "c"}),
        '"code" must be a string': lambda: box.run_code(1),
    }.items():
        with pytest.raises(SandboxException, match=f"400.*{cause}"):
            call()
    assert len(box.list_code_contexts()) == 2 and box.run_code("ran").error.name == "NameError"


@pytest.mark.parametrize(
    "language,first,endless,last",
    [
        ("python", "x = 7", "while True: pass", "print(x)"),
        ("javascript", "let x = 7", "while (true) {}", "console.log(x)"),
        ("bash", "x=7", "sleep 600", "echo $x"),
    ],
)
def test_a_client_that_leaves_interrupts_its_code(box, language, first, endless, last):
    box.run_code(first, language=language)
    with pytest.raises(TimeoutException):
        box.run_code(endless, language=language, timeout=1)
    assert printed(box, last, language=language, timeout=60) == "7\n"


def test_an_await_that_nobody_waits_for_costs_the_kernel_and_the_next_call_is_told(box):
    box.run_code("1", language="js")
    with pytest.raises(TimeoutException):
        box.run_code("await new Promise(r => setTimeout(r, 6e5))", language="js", timeout=1)
    run = box.run_code("1 + 1", language="js", timeout=60)
    assert run.text == "2" and "kernel had ended" in run.logs.stderr[0]


def test_a_dead_kernel_or_server_is_replaced(box):
    assert box.run_code("import os; os._exit(1)").error.name == "KernelEnded"
    assert box.run_code("1 + 1").text == "2"
    server = box.run_code("import os; os.getppid()").text
    box.commands.run(f"kill -9 {server}", user="root")
    eventually(lambda: tool("sbx-port", "-s", box.sandbox_id, "49999", check=False).returncode == 0)
    assert box.run_code("2 + 2").text == "4"


def test_state_outlasts_a_pause_and_a_restart_of_the_gateway(gateway, box):
    box.run_code("x = 5")
    box.pause()
    gateway.kill()
    gateway.start()
    assert Sandbox.connect(box.sandbox_id).run_code("x").text == "5"


def test_an_id_alone_runs_no_code(gateway, box):
    host = {"Host": f"49999-{box.sandbox_id}.localhost"}
    assert gateway.request("POST", "/execute", {"code": "ran = 1"}, host).status == 401
    assert gateway.request("GET", "/contexts", None, host).status == 403
    assert box.run_code("ran").error.name == "NameError"
    # The kernels' own ports are public, but speak no HTTP.
    for language in PRINT:
        box.run_code("1", language=language)
    sockets = box.commands.run("ss -Hltnp | grep -E 'python|deno' | grep -v :49999", user="root").stdout
    for port in re.findall(r"127.0.0.1:(\d+)", sockets):
        connection = gateway.connect()
        connection.timeout = 1
        connection.request("GET", "/", headers={"Host": f"{port}-{box.sandbox_id}.localhost"})
        with contextlib.suppress(TimeoutError):
            assert connection.getresponse().status == 502
        connection.close()
    assert "deno" in sockets and printed(box, "console.log(1)", language="js") == "1\n"


def test_base_has_what_e2bs_has(gateway):
    box = Sandbox.create("base")
    assert box.commands.run("pwd").stdout == "/home/user\n"
    box.files.write("/tmp/p/a.c", 'int puts(const char *); int main(void) { return puts("c") < 0; }')
    box.files.write("/tmp/p/package.json", '{"name": "p", "version": "1.0.0", "bin": {"p": "p.js"}}')
    box.files.write("/tmp/p/p.js", "#!/usr/bin/env node\nconsole.log('js')")
    script = "make -s a && ./a && npm install -sg --offline . && p && pip install -q --no-index setuptools"
    said = box.commands.run(f"{script} && id -un && (sudo id -un || id -un)", cwd="/tmp/p").stdout
    assert said.split() == ["c", "js", "user", HIGHEST]
