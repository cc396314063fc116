# Removes every copy of the skills that the arguments name from a task's file system.
# It also runs in a task's own image, so it keeps to POSIX sh.
set -eu
names=" $* "
for program in find sort sed tr cut head rm; do
    command -v $program >/dev/null && continue
    echo "The image needs $program, with which the task's copies of the skill are removed. Install it there." >&2
    exit 1
done

is_named() {
    plain=$(printf %s "$1" | tr A-Z a-z | tr -cs a-z0-9 - | sed 's/^-//' | cut -c 1-64 | sed 's/-$//')
    case $names in *" $plain "*) return 0 ;; *) return 1 ;; esac
}

declared_name() {
    tr -d '\000' <"$1" | sed -n "s/ #.*//; s/^[\"']\{0,1\}name[\"']\{0,1\} *://p" | head -n 1
}

# Git is told to overlook the loss, so that the work tree stays clean and a checkout does not bring the copy back.
hide_from_git() (
    cd "${1%/*}/"
    git() { command git -c 'safe.directory=*' -c core.fsmonitor= --literal-pathspecs "$@"; }
    index=$(git rev-parse --git-path index) && owner=$(stat -c %u:%g "$index") || exit 0
    git ls-files -z -- "${1##*/}" | git update-index -z --skip-worktree --stdin
    chown "$owner" "$index"
) 2>/dev/null

remove() {
    hide_from_git "$1" || true
    rm -rf "$1"
    echo "$1"
}

find / \( -path /proc -o -path /sys -o -path /dev \) -prune -o \( -iname SKILL.md -o -type l -path '*/skills/*' \
    -o -path '*/.claude/commands/*.md' \) -print 2>/dev/null | LC_ALL=C sort | while IFS= read -r path; do
    folder=${path%/*} name=${path##*/}
    if [ ! -e "$path" ]; then
        continue
    elif [ -d "$path" ]; then
        # A link to a skill. Its target goes only if it is a copy under its own name.
        if [ -L "$path" ] && [ "${folder##*/}" = skills ] && is_named "$name"; then remove "$path"; fi
    elif [ "$(printf %s "$name" | tr A-Z a-z)" = skill.md ]; then
        if is_named "${folder##*/}" || is_named "$(declared_name "$path")"; then
            # Anywhere else, the folder may be the project itself.
            case $folder in */skills/*) remove "$folder" ;; *) remove "$path" ;; esac
        fi
    else
        case $path in */.claude/commands/*) if is_named "${name%.md}"; then remove "$path"; fi ;; esac
    fi
done
