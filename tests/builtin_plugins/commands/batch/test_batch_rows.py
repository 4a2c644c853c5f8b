import pytest

from agenthost.builtin_plugins.commands.batch.index import RowIndex
from agenthost.builtin_plugins.commands.batch.rows import RowReader, Template
from agenthost.hookspecs import UsageFault


@pytest.fixture
def read(tmp_path):
    def read(name, content, template="{prompt}", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        index = RowIndex(RowReader(path, Template(template), **options))
        rows = [(row.id, row.prompt or f"line {row.line}: {row.problem}") for row in index.waiting()]
        index.close()
        return rows

    return read


@pytest.mark.parametrize(
    "content",
    [
        'id,prompt\n007,"a, b"\nx,"two\nlines"\n',
        '\ufeffid,prompt\r\n007,"a, b"\r\nx,"two\r\nlines"',
        'sep=;\nID; Prompt ;\n007;a, b;\n;;\n\nx;"two\nlines";\n',
        'Tickets, May\n\nprompt\tid\na, b\t007\n"two\nlines"\tx\n',
    ],
)
def test_csv_as_people_save_it(read, content):
    assert read("in.csv", content) == [("007", "a, b"), ("x", "two\nlines")]


def test_a_bad_csv_row_costs_only_itself(read):
    rows = read("in.csv", b'id,prompt\na,"open\nb,fine\nc,one,two\nd\ne,caf\xe9\nf,last\n')
    assert [row for row in rows if not row[1].startswith("line")] == [("b", "fine"), ("f", "last")]
    assert [prompt[:6] for _, prompt in rows if prompt.startswith("line")] == ["line 2", "line 4", "line 5", "line 6"]


def test_a_bad_json_row_costs_only_itself_and_takes_no_other_id(read):
    content = '{"prompt": \n\n{"id": 1, "prompt": "a"}\n[1]\n{"id": [], "prompt": "b"}\n{"prompt": "c\u2028d"}'
    rows = read("in.jsonl", content)
    assert [id for id, _ in rows] == ["row-1", 1, 3, 4, 5]
    assert (rows[1][1], rows[4][1]) == ("a", "c\u2028d")


def test_a_value_is_never_a_template(read):
    rows = read("in.jsonl", '{"a": "{b}", "b": [1], "c": null}', '{a} {b}{c} {{a}} {"x": {"y": 1}}')
    assert rows == [(1, '{b} [1] {a} {"x": {"y": 1}}')]


def test_a_number_keeps_its_spelling(read):
    assert read("in.jsonl", '{"id": 7.0, "version": 1.10, "big": 1e400}', "{version} {big}") == [(7, "1.10 1e400")]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.jsonl", '{"id": 7, "prompt": "a"}\n{"id": "7", "prompt": "b"}', "lines 1 and 2 both have the id `7`"),
        ("in.jsonl", '{"title": "a"}', "no field `prompt`, only title"),
        ("in.jsonl", "\n", "no row that can run"),
        ("in.json", '[{"prompt": "a"}]', "one JSON array"),
        ("in.jsonl", '[\n  {"prompt": "a"}\n]', "one JSON array"),
        ("in.csv", "id,title\n1,a", "no header that names prompt"),
        ("in.csv", "prompt,prompt\na,b", "two columns named"),
        ("in.csv", "prompt\na".encode("utf-16"), "not UTF-8"),
        ("in.txt", "\u540d\u524d\na".encode("utf-16"), "UTF-16"),
        ("in.xlsx", b"PK\x03\x04", "is a workbook"),
        ("in.csv", "Prompt,\nid,comment\n1,a\n", "If it is a title"),
        ("in.csv", "Prompt\nid;comment\n1;a\n", "If it is a title"),
        ("in.csv", "Prompt,May\nid,prompt\n1,a\n", "line 1 or line 2 could be the header"),
        ("in.csv", "Prompt,Q3 2026\nid,comment\n1,a\n", "line 1 or line 2 could be the header"),
        ("in.csv", "Prompt,Q3 2026\nname,comment\nann,a\n", "line 1 or line 2 could be the header"),
        ("in.csv", "Prompt,Mai\nBy,Ann\nMeinung,Sterne\ngut,3\nlahm,1\n", "line 1 or line 3 could be the header"),
        ("in.csv", "Prompt,May,\nwho,what,team\nann,a,x\n", "If it is a title"),
        ("in.csv", "ID,Prompt,\nid,rating,prompt\n1,5,a\n", "line 1 or line 2 could be the header"),
        ("in.csv", "ID,Prompt,\nwho,team,prompt\nann,x,a\n", "line 1 or line 2 could be the header"),
        ("in.csv", "name,type,text\nann,prompt,slow\nbob,bug,ugly\n", "no header"),
        ("in.csv", "Tickets\nwho,kind\nbob,bug\nann,prompt\ncy,bug\n", "no header"),
        ("in.csv", ",kind\n0,prompt\n1,bug\n", "no header"),
        ("in.csv", "name,type,\nann,prompt,slow\n", "no header"),
        ("in.csv", "Prompt;Q3\nid,comment\n1,a\n", "line 1 or line 2 could be the header"),
        ("in.csv", "id,prompt,note\n1,slow,ugly,\n", "more cells"),
        ("in.csv", "kind\nprompt\nbug\n", "no header"),
        ("in.csv", "id,prompt\n" + "".join(f"{n},a\n" for n in range(50)) + "Prompt,ID\nb,x\n", "line 52 repeats"),
        ("in.csv", 'id,prompt\nann,"open\nbob,fine\ncy,size 5"\n', "lines 2 to 4 could be separate rows"),
        ("in.csv", 'who;prompt;n\nAnn Lee;";1\nBob Ray;";2\n', "lines 2 to 3 could be separate rows"),
        ("in.csv", "id,comment\n1,prompt\n2,b\n", "no header"),
        ("in.csv", "prompt,a;prompt\nx,y;z\n", "split at ',' or at ';'"),
        ("in.csv", 'id,prompt\n1,"open\n2,fine\n3,size 5"\n', "lines 2 to 4 could be separate rows"),
        ("in.tsv", 'prompt\n"open\nfine\nsize 5"\n', "lines 2 to 4 could be separate rows"),
        ("in.jsonl", '{"prompt": "a", "prompt": "b"}', 'the key "prompt" is given twice'),
    ],
)
def test_refusals(read, name, content, cause):
    with pytest.raises(UsageFault, match=cause):
        read(name, content)


@pytest.mark.parametrize(
    "content",
    [
        "Prompt,\nid,prompt\n1,a\n2,b\n",
        "Prompt\nExported in May\n\nid;prompt\n1;a\n2;b\n",
        ",Prompt,\nid,prompt,note\n1,a,x\n2,b,y\n",
        "Exported,May\nid,prompt\n1,a\n2,b\n",
        "id, prompt\n1, a\n2, b\n",
        "id,prompt\n1,a,\n2,b,\n",
        "sep=:\nid:prompt\n1:a\n2:b\n",
        "id,kind,prompt\n1,Prompt,a\n2,Prompt,b\n",
        'id,"Due\ndate",,note,note,prompt\n1,,,,,a\n2,,,,,b\n',
        ",id,prompt,\n0,1,a\n1,2,b,\n",
    ],
)
def test_the_header_is_found(read, content):
    assert read("in.csv", content) == [("1", "a"), ("2", "b")]


@pytest.mark.parametrize(
    ("lines", "cells"),
    [
        ('1\t"\tx\n2\t"\ty\n', ['"', '"']),
        ('1\t"\t"\n2\t"a\tx\n', ['"', '"a']),
        ('1\t"two\nlines"\tx\n2\t"5"" wide"\ty\n', ["two\nlines", '5" wide']),
    ],
)
def test_quotes_in_a_tsv(read, lines, cells):
    assert [prompt for _, prompt in read("in.tsv", f"id\tprompt\tnote\n{lines}")] == cells


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("x,open", "fewer cells"),
        ("x,slow, ugly,", "more cells"),
        ("x,1,000,", "more cells"),
        ("Total,12,$3.50", "totals"),
        ("ID,Prompt,Price", "repeats the header"),
        (",(text),EUR", "units"),
        ("x,,3", "is empty"),
    ],
)
def test_a_line_that_is_no_record_is_not_sent(read, line, cause):
    (_, problem), good = read("in.csv", f"id,prompt,price\n{line}\ny,a,1\n", "Rate {prompt}")
    assert cause in problem and good == ("y", "Rate a")


@pytest.mark.parametrize(
    ("content", "prompts"),
    [
        ("Tickets\n\nprompt\na\nb\n", ["a", "b"]),
        ("Exported,May\nwho,prompt,team\nann,a,x\n", ["a"]),
        ("type,prompt\nprompt,a\n", ["a"]),
        ("prompt,channel\nhello,email\nbye,phone\n", ["hello", "bye"]),
        ("prompt,state\nslow,ID\nfine,NY\n", ["slow", "fine"]),
        ("who,prompt\nann,Price|Text|Name\n", ["Price|Text|Name"]),
        ("prompt,channel,kind\nToo slow.,email,question\n", ["Too slow."]),
        ("Title,Review\nwho,prompt,team\nann,a,x\n", ["a"]),
        ("prompt,stars\nslow,n/a\nfine,3\nugly,1\n", ["slow", "fine", "ugly"]),
        ("prompt,answer\nCapital of France,Paris\n2+2,4\n3+3,6\n", ["Capital of France", "2+2", "3+3"]),
        ('who,prompt\nann,"Hi\nThanks, Ann"\nbob,"Price\nover 1,000"\n', ["Hi\nThanks, Ann", "Price\nover 1,000"]),
        ('id,prompt\n1,    return x\n2, "a, b"\n3, "c"\n', ["    return x", "a, b", "c"]),
    ],
)
def test_ordinary_tables_are_read_as_they_are(read, content, prompts):
    assert [prompt for _, prompt in read("in.csv", content)] == prompts


def test_the_header_can_be_given(read):
    content = "sep=;\n" + "Prompt;May\n" * 30 + "id;prompt\n1;a\n"
    assert read("in.csv", content, header_line=32) == [("1", "a")]
    with pytest.raises(UsageFault, match="no header that names prompt on line 33"):
        read("in.csv", content, header_line=33)
    with pytest.raises(UsageFault, match="Leave out --header-line"):
        read("in.jsonl", '{"prompt": "a"}', header_line=1)


def test_a_cell_that_is_not_utf_8_is_not_copied_to_a_table(read):
    content = b"prompt,who\na,Ren\xe9\n"
    assert read("in.csv", content) == [(1, "a")]
    with pytest.raises(UsageFault, match="line 2 is not UTF-8"):
        read("in.csv", content, keep_cells=True)


def test_another_field_is_the_id(read):
    assert read("in.csv", "id,Key,prompt\n1,x,a\n1,,b\n", id_field="key") == [
        ("x", "a"),
        (2, "line 3: it has no `key`, which --id names"),
    ]
    with pytest.raises(UsageFault, match="no header that names key"):
        read("in.csv", "id,prompt\n1,a\n", id_field="key")


def test_a_batch_of_version_1_finds_the_rows_that_it_began_with(read):
    assert read("in.jsonl", '{"prompt": [1.10], "id": 7}', lenient=True) == [(7, "[1.1]")]
    assert read("in.csv", "id,prompt,note\nx,a\nTotal,1,\n", lenient=True) == [("x", "a"), ("Total", "1")]
