from unittest import mock

import pytest

from airflow_wf_provider.engine.plan.layout import lay_out
from airflow_wf_provider.languages.wdl import documents
from airflow_wf_provider.languages.wdl.compiler import compile_workflow
from airflow_wf_provider.model.errors import DocumentError, NoEntryPointError, UnsupportedError

TASK = "task t { input { Int n  Int more = 2 } command <<< echo ~{n} >>> output { Int o = n + more } }\n"


def problems(bench, text, kind=DocumentError):
    with pytest.raises(kind) as caught:
        bench.compile(text)
    return [str(problem).removeprefix(f"{bench.folder}/") for problem in caught.value.problems]


def test_mistakes_of_all_imports_come_at_once(bench):
    bench.write("a.wdl", "version 1.0\nworkflow a {\n  Int x = y\n  Int z = [1]\n}")
    bench.write("b.wdl", "version 1.0\nworkflow b {\n  Int = 3\n}")
    found = problems(bench, 'version 1.0\nimport "a.wdl"\nimport "b.wdl"\nimport "c.wdl"\nimport "main.wdl" as m\n')
    assert [text.split(": ")[0] for text in found] == [
        *("a.wdl:3:11", "a.wdl:4:11", "b.wdl:3:7", "main.wdl:4:1", "main.wdl:5:1")
    ]
    assert found[2].endswith("unexpected `=`")
    assert found[4].endswith("the files import each other")


def test_an_unpinned_import_by_url_is_refused_by_name_and_line(bench):
    (found,) = problems(bench, 'version 1.0\nimport "https://example.invalid/a.wdl"\nworkflow w {}')
    assert found.startswith("main.wdl:2:1: ")
    assert "https://example.invalid/a.wdl" in found


def test_a_library_is_told_from_a_mistake(bench):
    library = "version 1.0\n" + TASK + TASK.replace("task t", "task u")
    assert "t, u" in problems(bench, library, NoEntryPointError)[0]
    assert problems(bench, "version 1.0\nstruct S { Int a }", NoEntryPointError)
    chosen = bench.compile(library, "u")
    assert ([step.name for step in chosen.steps], list(chosen.outputs)) == (["u"], ["u.o"])
    for broken in (library.replace("+ more", "+ less"), "version 1.0\n"):
        with pytest.raises(DocumentError) as caught:
            bench.compile(broken)
        assert not isinstance(caught.value, NoEntryPointError)


def test_a_byte_order_mark_and_crlf_change_nothing(bench):
    text = "version 1.0  # café\ntask t {\n  command <<<\n    echo é \\\n      b\n  >>>\n}\n"
    job = bench.job(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert job == bench.job(text)
    assert bench.script(job) == "echo é \\\n  b\n"


def test_deep_nesting_is_refused(bench):
    (found,) = problems(bench, "version 1.0\nworkflow w { Boolean x = " + "!" * 5000 + "true }")
    assert "nested too deeply" in found


def test_sub_workflows_are_inlined_and_leave_their_inputs_open(bench):
    bench.write("sub.wdl", f"version 1.0\n{TASK}workflow inner {{ call t  output {{ Int o = t.o }} }}")
    workflow = bench.compile(f"""version 1.1
        import "sub.wdl"
        {TASK}
        workflow w {{
          call t after one {{ input: n = 1 }}
          scatter (i in [1]) {{ call sub.inner as one }}
        }}""")
    assert [(step.name, step.after) for step in workflow.steps] == [("one.t", ()), ("t", ("one.t",))]
    assert {each.name: (each.required, each.advanced) for each in workflow.inputs} == {
        "t.more": (False, True),
        "one.t.n": (True, True),
        "one.t.more": (False, True),
    }
    assert set(workflow.sources) == {"main.wdl", "sub.wdl"}


def test_inputs_describe_themselves_to_a_form(bench):
    workflow = bench.compile("""version 1.0
        workflow w {
          input { Array[File]+ reads  Float? rate = 1  Int twice = 2 * 2 }
          parameter_meta { reads: {description: "FASTQ files"}  rate: "How often" }
        }""")
    reads, rate, twice = workflow.inputs
    file = {"type": "string", "format": "path", "kind": "file"}
    assert reads.schema == {"type": "array", "items": file, "minItems": 1}
    assert (reads.required, reads.doc) == (True, "FASTQ files")
    assert (rate.schema, rate.default, rate.doc) == ({"type": ["number", "null"]}, 1.0, "How often")
    assert (twice.required, twice.default) == (False, None)


def test_an_unknown_runtime_key_warns_once(bench):
    task = 'task NAME { command {} runtime { time_minute: 3  zones: "a" } }\n'
    tasks = task.replace("NAME", "a") + task.replace("NAME", "b")
    (warning,) = bench.compile(f"version 1.0\n{tasks}workflow w {{ call a  call b }}").unknown_keys.values()
    assert warning.line == 2
    assert warning.message.endswith("`time_minute`; did you mean `time_minutes`?")


@pytest.mark.parametrize("version", ["1.0", "1.1"])
def test_identical_structs_need_no_alias(bench, version):
    structs = f"version {version}\nstruct Inner {{ Int n }}\nstruct Outer {{ Inner inner }}\n"
    bench.write("a.wdl", structs + "task t { input { Outer o } command <<< echo ~{o.inner.n} >>> }")
    bench.write("b.wdl", structs + 'import "a.wdl"')
    text = structs + 'import "a.wdl"\nimport "b.wdl"\nworkflow w { input { Outer o } call a.t { input: o = o } }'
    assert bench.script(bench.job(text, {"o": {"inner": {"n": 7}}})).strip() == "echo 7"


def test_different_structs_of_one_name_need_an_alias_only_after_cromwell(bench):
    def text(version):
        bench.write("a.wdl", f"version {version}\nstruct S {{ Int a }}")
        bench.write("b.wdl", f"version {version}\nstruct S {{ Int b }}")
        return (
            f'version {version}\nimport "a.wdl"\nimport "b.wdl"\nworkflow w {{ input {{S s}} output {{Int b = s.b}} }}'
        )

    assert bench.outputs(text("1.0"), {"s": {"b": 1}}) == {"b": 1}
    assert problems(bench, text("1.1")) == [
        "main.wdl:2:1: this import's struct `S` differs from another; give it an alias"
    ]


@pytest.mark.parametrize("attribute", ["fpga: true", 'disks: "/proc/x 1 GiB"', 'disks: ["1", "//_wf 1 GiB"]'])
def test_what_no_site_can_give_is_refused_by_name_and_line(bench, attribute):
    (found,) = problems(bench, f"version 1.1\ntask t {{ command {{}}\nruntime {{ {attribute} }} }}", UnsupportedError)
    assert found.startswith("main.wdl:3:")
    assert f"`{attribute.partition(':')[0]}`" in found


@pytest.mark.parametrize(("variable", "planner"), [("sample", "sample_lanes"), ("i", "t_by_i_lanes")])
def test_a_scatter_over_a_counter_is_named_after_its_first_call(bench, variable, planner):
    body = f"if (true) {{ call t {{ input: n = {variable} }} }}  call t as u {{ input: n = select_first([t.o]) }}"
    text = f"version 1.0\n{TASK}workflow w {{ scatter ({variable} in [1]) {{ {body} }} }}"
    assert planner in lay_out(bench.compile(text))


def test_cromwell_lets_a_call_have_the_name_of_its_workflow(bench):
    text = f"version 1.0\n{TASK}workflow w {{ if (true) {{ call t as w }} output {{ Int? o = w.o }} }}"
    assert bench.script(bench.job(text, {"w.w.n": 4})).strip() == "echo 4"
    assert list(bench.workflow.outputs) == ["w.o"]


def test_the_tasks_of_one_file_share_a_parse_until_a_source_changes(tmp_path):
    (imported := tmp_path / "types.wdl").write_text("version 1.0\nstruct S { Int n }")
    tasks = "\n".join(f"task {name} {{ input {{ S s }}  command <<< echo ~{{s.n}} >>> }}" for name in "ab")
    (path := tmp_path / "tasks.wdl").write_text(f'version 1.0\nimport "types.wdl"\n{tasks}')
    with mock.patch.object(documents, "parse", wraps=documents.parse) as parse:
        first, second, again = (compile_workflow(path, name) for name in "aba")
    assert (parse.call_count, second.name, again) == (2, "b", first)
    imported.write_text("version 1.0\nstruct S { Int m }")
    with pytest.raises(DocumentError):
        compile_workflow(path, "a")
    imported.unlink()
    with pytest.raises(DocumentError, match="cannot import"):
        compile_workflow(path, "a")
