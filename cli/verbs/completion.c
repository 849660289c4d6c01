#include "cli/complete.h"
#include "cli/verb.h"

/* Bash parts words at = and : too, so they are taken from the line, and given back in its parts. */
static const char bash[] = "_sunaba() {\n"
			   "\tlocal line=${COMP_LINE:0:COMP_POINT} word typed\n"
			   "\tlocal -a words\n"
			   "\tread -ra words <<<\"$line\"\n"
			   "\t[[ $line == *[[:space:]] ]] && words+=('')\n"
			   "\twords=(\"${words[@]/#\\~\\//$HOME/}\")\n"
			   "\ttyped=${words[${#words[@]}-1]}\n"
			   "\t[[ $typed == -*=* ]] && typed=${typed#*=}\n"
			   "\tCOMPREPLY=()\n"
			   "\twhile IFS=$'\\t' read -r word _; do\n"
			   "\t\tcase $word in\n"
			   "\t\t:0) compopt -o default 2>/dev/null ;;\n"
			   "\t\t:*) ;;\n"
			   "\t\t*) COMPREPLY+=(\"${word:${#typed}-${#2}}\") ;;\n"
			   "\t\tesac\n"
			   "\tdone < <(\"${words[0]}\" " COMPLETE_VERB " \"${words[@]:1}\")\n"
			   "}\n"
			   "complete -F _sunaba sunaba\n";

static const char zsh[] =
	"#compdef sunaba\n"
	"_sunaba() {\n"
	"\tlocal line\n"
	"\tlocal -a offers given=(\"${(@Q)words[1,CURRENT-1]}\" \"$PREFIX\")\n"
	"\tgiven=(\"${(@)given/#\\~\\//$HOME/}\")\n"
	"\t[[ $PREFIX == -*=* ]] && compset -P 1 '*='\n"
	"\tfor line in \"${(@f)$(\"$given[1]\" " COMPLETE_VERB " \"${(@)given[2,-1]}\")}\"; do\n"
	"\t\tcase $line in\n"
	"\t\t:0) _files; return ;;\n"
	"\t\t:*) ;;\n"
	"\t\t*) offers+=(\"${${line//:/\\\\:}/$'\\t'/:}\") ;;\n"
	"\t\tesac\n"
	"\tdone\n"
	"\t_describe sunaba offers\n"
	"}\n"
	"if [[ $funcstack[1] == _sunaba ]]; then _sunaba; else compdef _sunaba sunaba; fi\n";

static const char fish[] = "function __sunaba_offers\n"
			   "\tset -l words (commandline -opc | string replace -r '^~/' $HOME/)\n"
			   "\tset -l typed (commandline -ct)\n"
			   "\tset -l option (string match -r -- '^-[^=]*=' \"$typed\")\n"
			   "\tfor line in ($words[1] " COMPLETE_VERB " $words[2..] \"$typed\")\n"
			   "\t\tswitch $line\n"
			   "\t\t\tcase :0\n"
			   "\t\t\t\t__fish_complete_path \"$typed\"\n"
			   "\t\t\tcase ':*'\n"
			   "\t\t\tcase '*'\n"
			   "\t\t\t\tprintf '%s%s\\n' \"$option\" $line\n"
			   "\t\tend\n"
			   "\tend\n"
			   "end\n"
			   "complete -c sunaba -f -a '(__sunaba_offers)'\n";

static const char *const shells[] = { "bash", "zsh", "fish", NULL };
static const char *const scripts[] = { bash, zsh, fish };

static const char *script_for(const struct strv *operands)
{
	for (size_t i = 0; operands->len == 1 && shells[i]; i++)
		if (text_equal(operands->items[0], shells[i]))
			return scripts[i];
	return NULL;
}

static int check(const struct strv *operands, struct error *err)
{
	return script_for(operands) ? 0 : error_msg(err, EINVAL, "name bash, zsh or fish");
}

static int run(const struct strv *operands, struct error *err)
{
	if (fputs(script_for(operands), stdout) < 0 || fflush(stdout) != 0)
		return error_set(err, errno, "print the script");
	return 0;
}

const struct verb verb_completion = {
	.name = "completion",
	.summary = "Print a shell's script for completing commands, options and names",
	.usage = "(bash | zsh | fish)",
	.details =
		"For `kubectl sunaba`, kubectl's own completion does it, if " COMPLETE_PROGRAM "\n"
		"is on your PATH as a link to this command.\n",
	.examples = "  source <(sunaba completion bash)    # in ~/.bashrc\n"
		    "  source <(sunaba completion zsh)     # in ~/.zshrc, after compinit\n"
		    "  sunaba completion fish >~/.config/fish/completions/sunaba.fish\n",
	.choices = shells,
	.check = check,
	.run = run,
};
