# Installs the outside programs that tests run. If one is unavailable, it says so and its tests skip.

# PROGRAM:PACKAGE, installed system-wide because they need libraries or files in /etc.
readonly SYSTEM_PROGRAMS=(
    buildah:buildah skopeo:skopeo podman:podman umoci:umoci htpasswd:apache2-utils
    mmdebstrap:mmdebstrap systemd-nspawn:systemd-container ip:iproute2 chromium:chromium git:git
    systemd-analyze:systemd ps:procps zsh:zsh fish:fish sshd:openssh-server ssh:openssh-client
    lua5.1:lua5.1 iptables:iptables openssl:openssl
)
readonly CONDA_PACKAGES=(
    kubernetes-client=1.34 kubernetes-server=1.34 openshift-cli=4.20
    etcd=3 docker-compose=5 jaeger-all-in-one=1
)
readonly CONDA_PROGRAMS=(kubectl oc kube-apiserver etcd docker-compose jaeger-all-in-one)

lacks() { say "no $1, so its tests will skip; $2"; }

system_programs() {
    local each packages=()
    for each in "${SYSTEM_PROGRAMS[@]}"; do
        if ! have "${each%:*}" >/dev/null && offered own "${each#*:}"; then
            packages+=("${each#*:}")
        fi
    done
    ((${#packages[@]} == 0)) || install_packages "${packages[@]}" || true
    for each in "${SYSTEM_PROGRAMS[@]}"; do
        have "${each%:*}" >/dev/null || lacks "${each%:*}" "install ${each#*:}"
    done
}

# unpacked ARCHIVE PACKAGE FOLDER PROGRAM...
unpacked() {
    unpack "$@" || have "${4#*:}" >/dev/null || lacks "${4#*:}" "it is in Debian's $2"
}

docker_engine() {
    local bin=$TOOLS/docker/bin
    unpacked own docker.io "$bin" dockerd docker-proxy
    unpacked own containerd "$bin" containerd containerd-shim-runc-v2
    unpacked own runc "$bin" runc
    unpacked own tini "$bin" tini-static:docker-init
    # Debian 13 moved the client to a package of its own.
    unpack own docker-cli "$bin" docker || unpacked own docker.io "$bin" docker
}

# The package itself would set up a database and a service, so only its libraries are installed.
oidc_provider() {
    local libraries=()
    unpack_whole glewlwyd && unpack_whole glewlwyd-common && unpack_whole libjs-jquery || return
    mapfile -t libraries < <(LC_ALL=C private_apt own apt-cache depends glewlwyd |
        sed -n 's/^ *Depends: \(lib.*\)/\1/p')
    install_packages "${libraries[@]}"
}

# conda_environment NAME PACKAGE...
conda_environment() {
    local prefix=$TOOLS/$1
    shift
    [[ $(cat "$prefix/installed" 2>/dev/null) == "$*" ]] && return
    have micromamba >/dev/null || return
    say "installing $*"
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" \
        --override-channels --channel conda-forge "$@" >/dev/null || return
    echo "$*" >"$prefix/installed"
}

conda_programs() {
    local program
    conda_environment conda "${CONDA_PACKAGES[@]}" || return
    for program in "${CONDA_PROGRAMS[@]}"; do
        ln -sf "../conda/bin/$program" "$TOOLS/bin/"
    done
}

kubernetes_programs() {
    local program
    conda_programs && return
    unpack sid kubectl "$TOOLS/bin" kubectl || true
    for program in "${CONDA_PROGRAMS[@]}"; do
        [[ -x $TOOLS/bin/$program ]] || have "$program" >/dev/null ||
            lacks "$program" "put it, or micromamba, on PATH"
    done
}

test_programs() {
    system_programs
    unpacked own docker-registry "$TOOLS/bin" docker-registry
    unpacked own busybox-static "$TOOLS/bin" busybox
    # Only these two are taken, as the rest of the package could change this machine's boot.
    unpacked own grub-common "$TOOLS/bin" grub-script-check grub-editenv
    unpacked own ignition "$TOOLS/bin" ignition-validate
    # Neither of these may be installed, as each would then take part in this machine's boot.
    unpack_whole ignition || lacks ignition "it is in Debian's ignition"
    unpack_whole cloud-init || lacks "cloud-init's validator" "it is in Debian's cloud-init"
    # Debian 13 moved promtool to a package of its own.
    unpack own promtool "$TOOLS/bin" promtool || unpacked own prometheus "$TOOLS/bin" promtool
    unpacked own prometheus "$TOOLS/bin" prometheus
    unpacked sid nats-server "$TOOLS/bin" nats-server:nats-server-newest
    oidc_provider || lacks "OpenID Connect provider" "it is in Debian's glewlwyd"
    docker_engine
    kubernetes_programs
    client_programs
}
