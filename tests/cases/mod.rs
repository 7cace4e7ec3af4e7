//! One module for each subject. Each lists its cases with `cases!`.

// Declared outside any macro, where rustfmt finds them. One that `all` lacks is dead code, which fails the lint.
mod addons;
mod apparmor;
mod authoring;
mod authorized_keys;
mod boot;
mod cloud_keys;
mod clouds;
mod command_defaults;
mod compat;
mod config_schema;
mod confined_access;
mod confinement;
mod contract;
mod control_plane;
mod control_plane_startup;
mod crashes;
mod disk;
mod docs;
mod download;
mod download_archives;
mod download_edits;
mod download_faults;
mod download_formats;
mod download_retries;
mod download_stores;
mod dry_run;
mod etcd;
mod etcd_lifecycle;
mod exec;
mod exec_results;
mod fetched_inputs;
mod file_metadata;
mod files;
mod grants_fs;
mod grants_http;
mod import_kops;
mod import_kops_changes;
mod import_kops_inputs;
mod kubeadm_worker;
mod limits;
mod manuals;
mod mounts;
mod multi_cloud;
mod nocloud;
mod nodeup;
mod output;
mod outside_examples;
mod overreach;
mod ownership;
mod package_sources;
mod packaged;
mod packages;
mod pki;
mod plan;
mod plan_schema;
mod protected_inputs;
mod remote_plugins;
mod resource_limits;
mod runner;
mod saved_plans;
mod secrecy;
mod secrets;
mod selinux;
mod service;
mod simulated;
mod size_limits;
mod static_binary;
mod status;
mod supervision;
mod sysctl;
mod system;
mod systemd;
mod text;
mod three_masters;
mod throwaway;
mod units;
mod user_data;
mod user_data_inputs;
mod users;
mod watch;
mod webhook;

pub fn all() -> Vec<crate::support::Case> {
    let subjects = [
        addons::cases,
        authoring::cases,
        authorized_keys::cases,
        boot::cases,
        cloud_keys::cases,
        clouds::cases,
        apparmor::cases,
        confined_access::cases,
        compat::cases,
        command_defaults::cases,
        config_schema::cases,
        confinement::cases,
        protected_inputs::cases,
        contract::cases,
        control_plane::cases,
        control_plane_startup::cases,
        crashes::cases,
        disk::cases,
        docs::cases,
        download::cases,
        download_archives::cases,
        download_edits::cases,
        download_faults::cases,
        download_formats::cases,
        download_retries::cases,
        download_stores::cases,
        dry_run::cases,
        etcd::cases,
        etcd_lifecycle::cases,
        exec::cases,
        exec_results::cases,
        fetched_inputs::cases,
        file_metadata::cases,
        files::cases,
        grants_fs::cases,
        grants_http::cases,
        import_kops::cases,
        import_kops_changes::cases,
        import_kops_inputs::cases,
        kubeadm_worker::cases,
        limits::cases,
        manuals::cases,
        mounts::cases,
        multi_cloud::cases,
        nocloud::cases,
        nodeup::cases,
        output::cases,
        outside_examples::cases,
        overreach::cases,
        ownership::cases,
        packaged::cases,
        package_sources::cases,
        packages::cases,
        pki::cases,
        plan::cases,
        plan_schema::cases,
        remote_plugins::cases,
        resource_limits::cases,
        runner::cases,
        saved_plans::cases,
        secrecy::cases,
        secrets::cases,
        selinux::cases,
        service::cases,
        simulated::cases,
        size_limits::cases,
        static_binary::cases,
        status::cases,
        sysctl::cases,
        supervision::cases,
        system::cases,
        systemd::cases,
        text::cases,
        three_masters::cases,
        throwaway::cases,
        units::cases,
        user_data::cases,
        user_data_inputs::cases,
        users::cases,
        watch::cases,
        webhook::cases,
    ];
    subjects.into_iter().flat_map(|cases| cases()).collect()
}
