#!/bin/sh
# usage: fetch.sh FOLDER NAME...
# Unpacks the Debian or Ubuntu packages of each NAME (stb, cjson, jpeg, webp, curl) into FOLDER/NAME, without
# root, and prints the names that it has. apt checks the packages' signatures.
set -u
mkdir -p "$1" && folder=$(cd "$1" && pwd) || exit 1
shift
scratch=$(mktemp -d "$folder/partial.XXXXXX") || exit 1
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' INT TERM

# Runs an apt program with the machine's package lists, or with our own once those have proved stale.
apt() {
    program=$1
    shift
    if [ -d "$scratch/lists" ]; then
        set -- -o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch/cache" "$@"
    fi
    LC_ALL=C "$program" -o Debug::NoLocking=1 "$@" 2> "$scratch/log"
}

update_lists() {
    [ ! -d "$scratch/lists" ] && mkdir -p "$scratch/lists/partial" "$scratch/cache" && apt apt-get -qq update >&2
}

# Versions differ in what they call a library's runtime package, so ask apt.
with_runtime() {
    echo "$1"
    apt apt-cache depends --important "$1" | awk -v pattern="$2" '$1 == "Depends:" && $2 ~ pattern { print $2 }'
}

packages_of() {
    case $1 in
    stb) echo libstb-dev ;;
    cjson) with_runtime libcjson-dev '^libcjson' ;;
    webp) with_runtime libwebp-dev '^lib(webp[0-9]|sharpyuv)' && with_runtime libwebp7 '^libsharpyuv' | sed 1d ;;
    jpeg)
        if apt apt-cache show libjpeg-turbo8-dev | grep -q ^Filename; then
            with_runtime libjpeg-turbo8-dev '^libjpeg'
        else
            with_runtime libjpeg62-turbo-dev '^libjpeg'
        fi
        ;;
    curl) echo curl ca-certificates && apt apt-get -s --no-install-recommends install curl | awk '/^Inst/ { print $2 }' ;;
    esac
}

unpack() (
    rm -rf "$scratch/debs" "$scratch/root" && mkdir "$scratch/debs" && cd "$scratch/debs" || exit
    packages_of "$1" | tr ' ' '\n' | sort -u > ../packages
    # shellcheck disable=SC2046 # one word a package
    apt apt-get -qq download $(cat ../packages) >&2 || exit
    for package in *.deb; do dpkg-deb -x "$package" ../root || exit; done
)

# Leaves include/, lib/ and doc/ (with the licences), or bin/curl, whatever the machine's architecture.
arrange() (
    root=$scratch/root
    mkdir "$scratch/$1" && cd "$scratch/$1" && mkdir lib && cp -R "$root/usr/share/doc" doc || exit
    find "$root" -path '*/lib/*-linux-*' -name 'lib*.so*' -exec cp -P {} lib \;
    find lib -xtype l -delete
    if [ "$1" = curl ]; then
        mkdir bin && cp "$root/usr/bin/curl" lib/curl || exit
        awk 1 "$root"/usr/share/ca-certificates/mozilla/*.crt > certificates.pem
        cat > bin/curl <<'END'
#!/bin/sh
here=$(dirname "$0")/..
[ -e /etc/ssl/certs/ca-certificates.crt ] || export CURL_CA_BUNDLE="${CURL_CA_BUNDLE:-$here/certificates.pem}"
LD_LIBRARY_PATH=$here/lib exec "$here/lib/curl" "$@"
END
        chmod +x bin/curl
    else
        cp -R "$root/usr/include" include || exit
        find "$root/usr/include" -path '*/include/*-linux-*' -name '*.h' -exec cp {} include \;
    fi
    rm -rf "${folder:?}/$1" && mv "$scratch/$1" "$folder/$1"
)

failed=
for name; do
    if command -v apt-get > /dev/null && echo "Unpacking $name into $folder/$name" >&2 &&
        { unpack "$name" || { update_lists && unpack "$name"; }; } && arrange "$name"; then
        echo "$name"
    else
        failed="$failed $name"
        [ ! -s "$scratch/log" ] || tail -n 3 "$scratch/log" >&2
    fi
done
[ -n "$failed" ] || exit 0
cat >&2 <<END
Could not get:$failed. Your package manager has them:
  Debian, Ubuntu  sudo apt-get install libstb-dev libcjson-dev libjpeg-dev libwebp-dev curl
  Fedora          sudo dnf install stb_image-devel cjson-devel libjpeg-turbo-devel libwebp-devel curl
  Arch            sudo pacman -S stb cjson libjpeg-turbo libwebp curl
END
exit 1
