from hubel.cli.output import format_command, print_list, print_table


def test_a_table_aligns_text_left_and_numbers_right(capsys):
    print_table(["class", "count"], [["a", "7"], ["longer name", "1,200"]])
    expected = ["class        count", "a                7", "longer name  1,200"]
    assert capsys.readouterr().out.splitlines() == expected


def test_a_long_list_is_truncated_with_a_count(capsys):
    print_list("Outliers", [str(index) for index in range(13)])
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], lines[-1], len(lines)) == ("Outliers: 13", "  and 3 more", 12)


def test_a_suggested_command_is_quoted():
    assert format_command("predict", "my model") == "hubel predict 'my model'"
