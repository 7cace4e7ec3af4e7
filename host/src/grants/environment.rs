//! Environment variables that make a program run code other than its own.

/// Lists of directories in which programs look for executables, libraries or startup files.
const SEARCH_PATHS: &str = "PATH HOME LD_LIBRARY_PATH XDG_CONFIG_HOME XDG_CONFIG_DIRS XDG_DATA_HOME XDG_DATA_DIRS \
    PYTHONPATH PYTHONHOME PYTHONUSERBASE PYTHONPYCACHEPREFIX PERL5LIB PERLLIB RUBYLIB GEM_HOME GEM_PATH NODE_PATH \
    CLASSPATH JAVA_HOME ZDOTDIR FPATH CDPATH GCONV_PATH LOCPATH AWKPATH AWKLIBPATH CURL_HOME GNUPGHOME DOCKER_CONFIG \
    KUBECONFIG AWS_CONFIG_FILE CARGO_HOME";

/// Variables whose value is code, a command, an interpreter option or a startup file. A final `*` matches any suffix.
const CODE_VARIABLES: &str = "LD_* GLIBC_TUNABLES BASH_* BASHOPTS SHELLOPTS IFS PS4 PROMPT_COMMAND SHELL \
    PYTHONSTARTUP PYTHONINSPECT PYTHONWARNINGS PYTHONBREAKPOINT PYTHONPLATLIBDIR PERL5* RUBYOPT BUNDLE_GEMFILE \
    NODE_OPTIONS NPM_CONFIG_* JAVA_TOOL_OPTIONS JDK_JAVA_OPTIONS _JAVA_OPTIONS JAVA_OPTS LUA_* PHPRC \
    PHP_INI_SCAN_DIR TCLLIBPATH DOTNET_STARTUP_HOOKS CORECLR_* OPENSSL_CONF* OPENSSL_ENGINES OPENSSL_MODULES \
    GIT_CONFIG* GIT_SSH* GIT_DIR GIT_COMMON_DIR GIT_EXEC_PATH GIT_TEMPLATE_DIR GIT_EXTERNAL_DIFF GIT_PROXY_COMMAND \
    GIT_ASKPASS GIT_EDITOR GIT_SEQUENCE_EDITOR GIT_PAGER SSH_ASKPASS SUDO_ASKPASS EDITOR VISUAL BROWSER PAGER \
    MANPAGER SYSTEMD_PAGER SYSTEMD_EDITOR LESSOPEN LESSCLOSE TAR_OPTIONS RSYNC_RSH RSYNC_CONNECT_PROG MAKEFLAGS \
    GNUMAKEFLAGS MAKEFILES CC CXX GOFLAGS RUSTC_WRAPPER WGETRC APT_CONFIG MODPROBE_OPTIONS";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VariableKind {
    Data,
    SearchPath,
    Code,
}

pub fn classify_variable(name: &str, value: &str) -> VariableKind {
    // An interactive shell expands and sources `ENV`, but applications commonly set it to a word such as `production`.
    if name == "ENV" && value.contains(['/', '$', '`']) {
        return VariableKind::Code;
    }
    // npm reads its variables in either case.
    let name = if name.starts_with("npm_config_") { "NPM_CONFIG_" } else { name };
    let matches = |pattern: &str| pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix));
    if SEARCH_PATHS.split(' ').any(matches) {
        VariableKind::SearchPath
    } else if CODE_VARIABLES.split(' ').any(matches) {
        VariableKind::Code
    } else {
        VariableKind::Data
    }
}
