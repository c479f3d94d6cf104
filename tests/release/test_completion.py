import subprocess


def test_bash_completes_commands_and_flags(cli):
    script = cli("completion", "bash").out
    probe = 'COMP_WORDS=(steelyard {}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _steelyard; echo "${{COMPREPLY[@]}}"'
    lines = "\n".join([script, probe.format("compa"), probe.format("rank --clus")])
    assert subprocess.run(["bash"], input=lines, capture_output=True, text=True).stdout.split()[:2] == [
        "compare",
        "--cluster",
    ]
