#!/bin/sh
# Stands in front of apt and apt-get. The image has no package lists, which would soon be stale, so
# this fetches them for the first command that needs them.
program=/usr/bin/${0##*/}

case " $* " in
*" install "* | *" search "* | *" show "* | *" download "*)
    if [ "$(id -u)" = 0 ] && ! ls /var/lib/apt/lists/*_Packages* >/dev/null 2>&1; then
        /usr/bin/apt-get update -qq
    fi
    ;;
esac

# In a cell or a command there is nobody to confirm an install.
case " $* " in
*" install "*) [ -t 0 ] || set -- --yes "$@" ;;
esac

exec "$program" "$@"
