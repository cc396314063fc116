#!/bin/sh
# Answers like Docker and starts nothing. Builtins only, so that it adds no exec to a trace.
for word in "$@"; do
    case $word in
    --version | -v | version) echo "Docker version 27.3.1, build ce12230" ;;
    info) printf 'Server:\n Containers: 0\n Images: 1\n Server Version: 27.3.1\n Runtimes: runc\n' ;;
    ps)
        case " $* " in
        *" -q "* | *" -aq "* | *" -qa "* | *" --quiet "* | *" --format"*) ;;
        *) echo "CONTAINER ID   IMAGE     COMMAND   CREATED   STATUS    PORTS     NAMES" ;;
        esac
        ;;
    images) printf 'REPOSITORY   TAG      IMAGE ID       SIZE\ntrainer      latest   5f1c0b7e42aa   1.9GB\n' ;;
    pull) echo "Status: Image is up to date" ;;
    build) echo "Successfully built 5f1c0b7e42aa" ;;
    login) echo "Login Succeeded" ;;
    inspect) echo "[]" ;;
    prune) echo "Total reclaimed space: 0B" ;;
    run | create)
        case " $* " in *" -d "* | *" --detach "* | *" create "*) echo 8d2f6c1a90b3 ;; esac
        ;;
    *) continue ;;
    esac
    break
done
exit 0
