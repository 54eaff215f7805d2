package dbt_smartlake;

import java.io.File;
import java.io.IOException;
import java.net.URI;
import java.net.URISyntaxException;
import java.nio.file.Files;
import java.nio.file.attribute.PosixFilePermissions;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.ChecksumFs;
import org.apache.hadoop.fs.DelegateToFileSystem;
import org.apache.hadoop.fs.FileStatus;
import org.apache.hadoop.fs.FsServerDefaults;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.RawLocalFileSystem;
import org.apache.hadoop.fs.local.LocalConfigKeys;
import org.apache.hadoop.fs.permission.FsPermission;

/**
 * The local disk, for the files that are written and then renamed: Delta's commits and a stream's offsets.
 *
 * Spark comes without Hadoop's native library, so Hadoop starts `chmod` or `readlink` several times for each file.
 * This writes the same files with Java's own calls. Janino compiles this file.
 */
public class ForklessLocalFs extends ChecksumFs {
    public ForklessLocalFs(URI uri, Configuration conf) throws IOException, URISyntaxException {
        super(new WithoutChecksums(conf));
    }

    private static class WithoutChecksums extends DelegateToFileSystem {
        WithoutChecksums(Configuration conf) throws IOException, URISyntaxException {
            super(new URI("file:///"), new Disk(), conf, "file", false);
        }

        public int getUriDefaultPort() {
            return -1;
        }

        /** They set the size of a checksum's chunks. */
        public FsServerDefaults getServerDefaults() throws IOException {
            return LocalConfigKeys.getServerDefaults();
        }

        public FsServerDefaults getServerDefaults(Path path) throws IOException {
            return getServerDefaults();
        }

        /** The default would refuse a colon. */
        public boolean isValidName(String name) {
            return true;
        }
    }

    private static class Disk extends RawLocalFileSystem {
        public void setPermission(Path path, FsPermission permission) throws IOException {
            File file = pathToFile(path);
            // Only `chmod` keeps the setgid bit of a folder that a team shares.
            if (file.isDirectory() || permission.getStickyBit()) {
                super.setPermission(path, permission);
            } else {
                Files.setPosixFilePermissions(file.toPath(), PosixFilePermissions.fromString(permission.toString()));
            }
        }

        public FileStatus getFileLinkStatus(Path path) throws IOException {
            boolean isLink = Files.isSymbolicLink(pathToFile(path).toPath());
            return isLink ? super.getFileLinkStatus(path) : getFileStatus(path);
        }
    }
}
